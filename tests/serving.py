"""Servers for tests, on loopback: in a thread with a stub embedder, or as the real command."""

import json
import socket
import subprocess
import tempfile
import threading
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx2
import uvicorn

from erstwhile import Memory, auth
from erstwhile.backends.local import Local
from erstwhile.config import load_config
from erstwhile.server.app import create_app
from erstwhile.server.service import Service
from erstwhile.web import create_page
from tests import templates
from tests.support import ERSTWHILE, WordEmbedder, eventually


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


@dataclass
class Served:
    url: str
    local: Local
    http: httpx2.Client
    service: Service

    def key(self, workspace="team", permission="admin", scope=None):
        return auth.create_key(self.local.store, workspace, permission, scope=scope)[0]

    def memory(self, key=None, **config):
        return Memory(self.url, api_key=key or self.key(), config=config)

    def post(self, tool, arguments, key):
        return self.http.post(f"/v1/tools/{tool}", content=json.dumps(arguments), headers=bearer(key))


@contextmanager
def in_thread(address, config=None, clock=None):
    templates.initialize(address)
    with (
        closing(Local(address, load_config(config or {}), clock, WordEmbedder())) as local,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        service = Service(local)
        server = uvicorn.Server(uvicorn.Config(create_app(service, create_page(service)), log_config=None))
        thread = threading.Thread(target=server.run, args=([listener],))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread.start()
        try:
            eventually(lambda: server.started)
            with httpx2.Client(base_url=url, timeout=60) as http:
                yield Served(url, local, http, service)
        finally:
            service.closing.set()
            server.should_exit = True
            thread.join()


@contextmanager
def command(*arguments):
    """A running command. Its `log()` gives what it has written to stderr."""
    with tempfile.TemporaryDirectory() as folder, Path(folder, "log").open("wb") as log:
        process = subprocess.Popen([*ERSTWHILE, *arguments], stderr=log)
        process.log = Path(folder, "log").read_text
        try:
            yield process
        finally:
            process.kill()
            process.wait()


def url_of(server):
    eventually(lambda: "\n" in server.log())
    return json.loads(server.log().splitlines()[0])["url"]
