"""The least that a server could do for an append: FastAPI and one raw insert. It prints its port."""

import json
import socket
import sqlite3
import sys
from queue import SimpleQueue
from typing import Any

import psycopg
import uvicorn
from fastapi import FastAPI

_CONNECTIONS = 10


def main(store: str) -> None:
    pool: SimpleQueue[Any] = SimpleQueue()
    if "://" in store:
        for _ in range(_CONNECTIONS):
            pool.put(connection := psycopg.connect(store, autocommit=True))
        connection.execute("CREATE TABLE bare (position bigserial PRIMARY KEY, event text)")
        insert = "INSERT INTO bare (event) VALUES (%s) RETURNING position"
    else:
        pool.put(file := sqlite3.connect(f"{store}.bare", isolation_level=None, check_same_thread=False))
        file.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL")
        file.execute("CREATE TABLE bare (position INTEGER PRIMARY KEY, event)")
        insert = "INSERT INTO bare (event) VALUES (?) RETURNING position"
    app = FastAPI()

    @app.post("/v1/tools/episodic_append_event")
    def append(event: dict[str, Any]) -> dict[str, int]:
        connection = pool.get()
        try:
            return {"id": connection.execute(insert, [json.dumps(event)]).fetchall()[0][0]}
        finally:
            pool.put(connection)

    with socket.create_server(("127.0.0.1", 0), backlog=2048) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        print(listener.getsockname()[1], flush=True)
        uvicorn.Server(uvicorn.Config(app, log_level="warning", timeout_keep_alive=75)).run([listener])


if __name__ == "__main__":
    main(sys.argv[1])
