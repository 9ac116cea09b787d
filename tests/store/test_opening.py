import os
import sqlite3
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from erstwhile import InvalidError, Memory, UnavailableError
from erstwhile.store import open_store, schema


@pytest.mark.filterwarnings("ignore:Did not recognize type")
def test_the_migrations_produce_the_declared_schema(address):
    def is_shared(item, name, kind, reflected, declared):
        return not (reflected and declared is None and kind in ("table", "index"))

    with closing(open_store(address)) as store, store.connect(write=False) as connection:
        context = MigrationContext.configure(connection, opts={"include_object": is_shared})
        assert compare_metadata(context, schema.metadata) == []


def test_closing_sqlite_during_a_write_leaves_no_connection_open(tmp_path):
    store = open_store(str(tmp_path / "m.db"))
    with store.write("default"):
        store.close()
    # SQLite removes its log when the last connection closes.
    assert not (tmp_path / "m.db-wal").exists()
    with closing(store):
        assert store.workspaces() == ["default"]


def test_sqlite_commits_to_disk_through_a_write_ahead_log(tmp_path):
    with closing(open_store(str(tmp_path / "m.db"))) as store, store.connect(write=True) as connection:
        settings = [connection.exec_driver_sql(f"PRAGMA {name}").scalar() for name in ("journal_mode", "synchronous")]
    assert settings == ["wal", 2]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_a_new_store_is_private_and_its_folder_is_made(tmp_path):
    path = tmp_path / "new dir" / "what? 100%.db"
    with Memory(path) as memory:
        assert memory.status().store == str(path.resolve())
    assert path.stat().st_mode & 0o077 == 0


def write_sql(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(statement)


@pytest.mark.parametrize(
    ("spoil", "error", "words"),
    [
        (
            lambda path: (Memory(path).close(), write_sql(path, "UPDATE erstwhile_format SET version_num = '0999'")),
            UnavailableError,
            "format 999.*upgrade",
        ),
        (lambda path: write_sql(path, "CREATE TABLE invoices (id)"), InvalidError, "another program's"),
        (lambda path: path.write_text("My shopping list\n" * 100), UnavailableError, "not a database"),
    ],
    ids=["newer", "foreign", "not a database"],
)
def test_an_unusable_file_is_rejected_untouched(tmp_path, spoil, error, words):
    path = tmp_path / "file.db"
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(error, match=words):
        Memory(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("store", "words"),
    [
        (".", "folder"),
        ("", "empty"),
        (":memory:", "file"),
        ("redis://x", "redis"),
        ("127.0.0.1:8377", "URL"),
        ("host=db user=a", "URL"),
    ],
)
def test_a_bad_address_is_named(store, words):
    with pytest.raises(InvalidError, match=words):
        Memory(store)
