"""A real PostgreSQL for the tests: the one that ERSTWHILE_TEST_POSTGRES names, or a private one to restart."""

import atexit
import os
import secrets
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from urllib.parse import quote

import psycopg
import pytest

from erstwhile.store import open_store
from erstwhile.store.migrate import FORMAT, VERSION_TABLE

# Everything in a schema, with whatever a test could have changed about it, the planner's statistics included.
_SHAPE = """
    SELECT objid, relname, relnatts, relchecks, relhastriggers, relrowsecurity, relacl::text, reloptions::text,
        relowner, pg_stat_get_analyze_count(objid) + pg_stat_get_autoanalyze_count(objid),
        ARRAY(SELECT indexrelid FROM pg_index WHERE indrelid = objid ORDER BY 1)::text,
        ARRAY(SELECT (attname, atttypid, attnotnull) FROM pg_attribute WHERE attrelid = objid AND attnum > 0)::text
    FROM pg_depend LEFT JOIN pg_class ON oid = objid
    WHERE refclassid = 'pg_namespace'::regclass AND refobjid = %(schema)s::text::regnamespace
"""
_IN_SCHEMA = "SELECT oid::regclass::text FROM pg_class WHERE relnamespace = %s::text::regnamespace"
_VECTOR_INDEXES = f"{_IN_SCHEMA} AND starts_with(relname, 'vectors_of_')"
_USED_TABLES = f"{_IN_SCHEMA} AND relkind = 'r' AND relname != %s AND pg_relation_size(oid) > 0"

_names, _initialized, _spares = {}, {}, []


def required(variable, what):
    if not os.environ.get(variable):
        if os.environ.get("ERSTWHILE_TEST_REQUIRE_POSTGRES"):
            pytest.fail(f"{variable} is not set, and this run must not skip PostgreSQL")
        pytest.skip(f"needs PostgreSQL; set {variable} to {what}")
    return os.environ[variable]


def server_url():
    return required("ERSTWHILE_TEST_POSTGRES", "the URL of a PostgreSQL database with pgvector")


def execute(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


@cache
def _admin():
    """The connection that makes and drops this process's schemas."""
    connection = psycopg.connect(server_url(), autocommit=True)
    connection.execute("SELECT pg_advisory_xact_lock(1); CREATE EXTENSION IF NOT EXISTS vector SCHEMA public")

    @atexit.register
    def close():
        with connection:
            for spare in _spares:
                connection.execute(f"DROP SCHEMA {spare} CASCADE")

    return connection


def _new_name():
    return f"test_{secrets.token_hex(6)}"


@contextmanager
def new_schema():
    """The address of an empty store: a schema of its own in the tests' database."""
    url, name = server_url(), _new_name()
    address = f"{url}{'&' if '?' in url else '?'}options={quote(f'-csearch_path={name},public')}"
    _admin().execute(f"CREATE SCHEMA {name}")
    _names[address] = name
    try:
        yield address
    finally:
        del _names[address]
        if name in _initialized and _reset(name, _initialized.pop(name)):
            # Under a new name it is out of the reach of whatever the test left running.
            _admin().execute(f"ALTER SCHEMA {name} RENAME TO {(spare := _new_name())}")
            _spares.append(spare)
        else:
            _admin().execute(f"DROP SCHEMA {name} CASCADE")


def initialize(address):
    """Creates a store's tables in an empty schema, reusing the emptied tables of an earlier test if there are any."""
    name = _names.get(address)
    if name is None or name in _initialized or _shape(name):
        return
    if _spares:
        _admin().execute(f"DROP SCHEMA {name}; ALTER SCHEMA {_spares.pop()} RENAME TO {name}")
    else:
        open_store(address).close()
    _initialized[name] = _shape(name)


def _shape(name):
    return set(_admin().execute(_SHAPE, {"schema": name}))


def _reset(name, shape):
    """Empties a store. Returns False if the test changed more than its rows."""
    admin = _admin()
    for (index,) in admin.execute(_VECTOR_INDEXES, [name]).fetchall():
        admin.execute(f"DROP INDEX {index}")
    if _shape(name) != shape:
        return False
    if admin.execute(f"SELECT version_num FROM {name}.{VERSION_TABLE}").fetchall() != [(f"{FORMAT:04}",)]:
        return False
    if used := [table for (table,) in admin.execute(_USED_TABLES, [name, VERSION_TABLE])]:
        admin.execute(f"TRUNCATE {', '.join(used)} RESTART IDENTITY CASCADE")
    return True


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
