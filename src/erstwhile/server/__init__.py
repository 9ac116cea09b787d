"""The HTTP server: REST, server-sent events and MCP over one store. It holds no state of its own."""

import gc
import logging
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import closing, nullcontext
from functools import partial
from types import FrameType

import uvicorn
from starlette.types import ASGIApp

from erstwhile.backends.local import Local
from erstwhile.config import Config
from erstwhile.errors import UnavailableError
from erstwhile.server import middleware, processes
from erstwhile.server.app import create_app
from erstwhile.server.service import Service

_SHUTDOWN_TIMEOUT = 20
# Longer than clients and proxies keep an idle connection, so that they close it first.
_KEEP_ALIVE_TIMEOUT = 75
# A read gives up the GIL for each statement and row. At the default 5 ms, getting it back from a thread that is
# analysing a large write would make the read many times slower.
_GIL_SECONDS = 0.0002

Page = Callable[[Service], ASGIApp] | None


def serve(
    address: str,
    config: Config,
    page: Page = None,
    announce: Callable[[str], None] | None = None,
    home: str | None = None,
) -> None:
    """Serves until SIGINT or SIGTERM, then finishes the requests in progress.

    For interactive use, `announce` receives the URL instead of the log, and `home` is the workspace to work on.
    """
    with _listen(config.serving.host, config.serving.port) as listener:
        middleware.configure_logging(logging.WARNING if announce else logging.INFO)
        host, port = listener.getsockname()[:2]
        url = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        log_listening = partial(middleware.log_event, logging.INFO, "listening", url=url)
        if config.serving.workers == 1:
            with closing(Local(address, config, home=home)) as local:
                started = partial(announce, url) if announce else partial(log_listening, store=local.store.location)
                if not announce:
                    local.store.hide_location()
                _run(listener, address, local, page, home, started)
        else:
            # Opened here first, so that a wrong address is one clear error, and a migration runs once.
            with closing(Local(address, config, home=home)) as local:
                started = partial(log_listening, store=local.store.location)
            processes.supervise(config.serving.workers, partial(_work, listener, address, config, page), started)
    middleware.log_event(logging.INFO, "stopped")


def _work(listener: socket.socket, address: str, config: Config, page: Page, number: int) -> None:
    middleware.configure_logging()
    with closing(Local(address, config)) as local:
        local.store.hide_location()
        # Enrichment's model uses several cores by itself, so one process is enough for the background work.
        _run(listener, address, local, page, is_first=number == 0)


def _run(
    listener: socket.socket,
    address: str,
    local: Local,
    page: Page,
    home: str | None = None,
    started: Callable[[], None] | None = None,
    *,
    is_first: bool = True,
) -> None:
    service = Service(local, home)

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
            ws_max_size=local.config.limits.request_bytes,
            timeout_keep_alive=_KEEP_ALIVE_TIMEOUT,
            timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT,
        )
    )
    # Uvicorn raises the signal again once it has stopped, which would end the process with the store still open.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, server.handle_exit)
    if is_first and local.config.background:
        local.work_in_background(home)
    if started:
        started()
    # A full garbage collection pauses every request, and most of the objects that it would scan are modules.
    gc.freeze()
    sys.setswitchinterval(_GIL_SECONDS)
    with service.resumer.running(address, service.closing) if is_first else nullcontext():
        server.run([listener])


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise UnavailableError(f"can't listen on {host}:{port}: {error.strerror}") from None
    # Connections inherit this. Without it, each small reply would wait 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
