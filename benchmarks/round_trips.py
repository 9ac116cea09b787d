"""A proxy on loopback that counts the round trips to PostgreSQL, whatever they are for."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

# The server sends this message whenever it has answered all that a client waits for.
_READY_FOR_QUERY = b"Z"
_HEADER_BYTES = 5


@dataclass
class Proxy:
    url: str
    count: int = 0


@contextmanager
def counting(database: str) -> Iterator[Proxy]:
    """The proxy's URL names the same database, without encryption, so that the messages can be read."""
    target = urlsplit(database)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        login, at, _ = target.netloc.rpartition("@")
        query = "&".join(filter(None, [target.query, "sslmode=disable", "gssencmode=disable"]))
        proxy = Proxy(target._replace(netloc=f"{login}{at}127.0.0.1:{listener.getsockname()[1]}", query=query).geturl())

        def accept() -> None:
            with suppress(OSError):
                while client := listener.accept()[0]:
                    server = socket.create_connection((target.hostname, target.port or 5432))
                    for end in (client, server):
                        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=_forward_requests, args=(client, server), daemon=True).start()
                    threading.Thread(target=_forward_replies, args=(server, client, proxy), daemon=True).start()

        threading.Thread(target=accept, daemon=True).start()
        try:
            yield proxy
        finally:
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)


def _forward_requests(client: socket.socket, server: socket.socket) -> None:
    with suppress(OSError):
        while data := client.recv(65536):
            server.sendall(data)
        server.shutdown(socket.SHUT_WR)


def _forward_replies(server: socket.socket, client: socket.socket, proxy: Proxy) -> None:
    with suppress(OSError), server, client, server.makefile("rb") as replies:
        while header := replies.read(_HEADER_BYTES):
            body = replies.read(int.from_bytes(header[1:]) - 4)
            proxy.count += header.startswith(_READY_FOR_QUERY)
            client.sendall(header + body)
