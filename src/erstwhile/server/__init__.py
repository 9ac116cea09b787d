"""The HTTP server: REST, server-sent events and MCP over one store. It holds no state of its own."""

import gc
import logging
import signal
import socket
from collections.abc import Callable
from contextlib import closing
from types import FrameType

import uvicorn
from starlette.types import ASGIApp

from erstwhile.backends.local import Local
from erstwhile.config import Config
from erstwhile.errors import UnavailableError
from erstwhile.server import middleware
from erstwhile.server.app import create_app
from erstwhile.server.service import Service

_SHUTDOWN_TIMEOUT = 20
# Longer than clients and proxies keep an idle connection, so that they close it first.
_KEEP_ALIVE_TIMEOUT = 75


def serve(
    address: str,
    config: Config,
    page: Callable[[Service], ASGIApp] | None = None,
    announce: Callable[[str], None] | None = None,
    home: str | None = None,
) -> None:
    """Serves until SIGINT or SIGTERM, then finishes the requests in progress.

    For interactive use, `announce` receives the URL instead of the log, and `home` is the workspace to work on.
    """
    with (
        _listen(config.serving.host, config.serving.port) as listener,
        closing(Local(address, config, home=home)) as local,
    ):
        middleware.configure_logging(logging.WARNING if announce else logging.INFO)
        service = Service(local)

        class Server(uvicorn.Server):
            def handle_exit(self, sig: int, frame: FrameType | None) -> None:
                service.closing.set()
                super().handle_exit(sig, frame)

        server = Server(
            uvicorn.Config(
                create_app(service, page(service) if page else None),
                log_config=None,
                access_log=False,
                server_header=False,
                ws_max_size=config.limits.request_bytes,
                timeout_keep_alive=_KEEP_ALIVE_TIMEOUT,
                timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT,
            )
        )
        # Uvicorn raises the signal again once it has stopped, which would end the process with the store still open.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, server.handle_exit)
        if config.background:
            local.work_in_background(home)
        host, port = listener.getsockname()[:2]
        url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        middleware.log_event(logging.INFO, "listening", url=url, store=local.store.location)
        if announce:
            announce(url)
        else:
            local.store.hide_location()
        # A full garbage collection pauses every request, and most of the objects that it would scan are modules.
        gc.freeze()
        server.run([listener])
    middleware.log_event(logging.INFO, "stopped")


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise UnavailableError(f"can't listen on {host}:{port}: {error.strerror}") from None
    # Connections inherit this. Without it, each small reply would wait 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
