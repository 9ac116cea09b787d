"""A real PostgreSQL for the tests: the one that ERSTWHILE_TEST_POSTGRES names, or a private one to restart."""

import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import psycopg
import pytest


def required(variable, what):
    if not os.environ.get(variable):
        if os.environ.get("ERSTWHILE_TEST_REQUIRE_POSTGRES"):
            pytest.fail(f"{variable} is not set, and this run must not skip PostgreSQL")
        pytest.skip(f"set {variable} to {what} (docs/development.md)")
    return os.environ[variable]


def server_url():
    return required("ERSTWHILE_TEST_POSTGRES", "the URL of a PostgreSQL database with pgvector")


def execute(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


@contextmanager
def new_schema():
    """The address of an empty store: a schema of its own in the tests' database."""
    url, name = server_url(), f"test_{secrets.token_hex(6)}"
    setup = "SELECT pg_advisory_xact_lock(1); CREATE EXTENSION IF NOT EXISTS vector SCHEMA public"
    execute(url, f"{setup}; CREATE SCHEMA {name}")
    try:
        yield f"{url}{'&' if '?' in url else '?'}options={quote(f'-csearch_path={name},public')}"
    finally:
        execute(url, f"DROP SCHEMA {name} CASCADE")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def private_server():
    """A server of the test's own, as its URL and a function that runs `pg_ctl` on it."""
    programs = Path(required("ERSTWHILE_TEST_POSTGRES_BIN", "the folder that holds initdb and pg_ctl"))
    # PostgreSQL refuses to run as root.
    user = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None
    port = free_port()
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)

        def program(name, *arguments):
            command = [programs / name, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        def control(*arguments):
            options = f"-p {port} -c listen_addresses=127.0.0.1 -c unix_socket_directories=''"
            program("pg_ctl", "-w", "-l", f"{folder}/log", "-o", options, *arguments)

        program("initdb", "--no-sync", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C")
        control("start")
        try:
            yield f"postgresql://postgres@127.0.0.1:{port}/postgres", control
        finally:
            control("stop", "-m", "immediate")
