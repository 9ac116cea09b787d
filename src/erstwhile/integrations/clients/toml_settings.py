"""Editing Erstwhile's entry in Codex's TOML file, keeping the file's comments and layout."""

import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from erstwhile.integrations.clients.json_settings import NAME

_SERVERS = "mcp_servers"
_TABLE_HEADER = re.compile(rf"""\s*\[\s*["']?{_SERVERS}["']?\s*\.\s*["']?{NAME}["']?\s*[.\]]""")


def server_entry(text: str) -> dict[str, Any]:
    servers = tomllib.loads(text).get(_SERVERS, {})
    if not (isinstance(servers, dict) and isinstance(servers.get(NAME, {}), dict)):
        raise ValueError(f"{_SERVERS}.{NAME} is not a table")
    return dict(servers.get(NAME, {}))


def with_server(text: str, server: dict[str, Any] | None) -> str:
    """Adds the server, keeping what the user has added to its entry; or with None, removes it."""
    entry_before, before = server_entry(text), tomllib.loads(text)
    servers = before.get(_SERVERS, {})
    old = entry_before if NAME in servers else None
    if old and "url" in old:
        if server is None:
            return text
        raise ValueError(f'it already has a server named "{NAME}" at a URL; remove or rename that one')
    entry = None if server is None else (old or {}) | server
    if entry == old:
        return text
    others = {name: table for name, table in servers.items() if name != NAME}
    expected = before | {_SERVERS: others | ({NAME: entry} if entry else {})}
    is_crlf = 0 < text.count("\r\n") == text.count("\n")
    for edited in _edits(text.replace("\r\n", "\n") if is_crlf else text, server, is_new=old is None):
        with suppress(tomllib.TOMLDecodeError):
            if {_SERVERS: {}} | tomllib.loads(edited) == expected:
                return edited.replace("\n", "\r\n") if is_crlf else edited
    raise ValueError(f"{_SERVERS} is laid out in a way that can't be edited safely; change it by hand")


def _edits(text: str, server: dict[str, Any] | None, *, is_new: bool) -> Iterator[str]:
    """Yields candidate edits, the least invasive first.

    To tomlkit, a comment above a table is the end of the table before. It would put a new table between the two, and
    delete the comment with the table. So whole tables are added at the end, and removed by the line.
    """
    if server is None:
        yield _without_table(text)
    elif is_new:
        yield text + "\n" * bool(text) + tomlkit.dumps({_SERVERS: {NAME: server}})
    with suppress(TOMLKitError):
        document: Any = tomlkit.parse(text)
        if server is None:
            del document[_SERVERS][NAME]
        elif is_new:
            document[_SERVERS][NAME] = server
        else:
            table = document[_SERVERS][NAME]
            # A value that is rewritten loses the comments inside it.
            table.update({name: value for name, value in server.items() if table.get(name) != value})
        yield tomlkit.dumps(document)


def _without_table(text: str) -> str:
    lines: list[str] = []
    in_table = False
    for line in text.splitlines(keepends=True):
        if line.lstrip().startswith("["):
            in_table = bool(_TABLE_HEADER.match(line))
            if in_table and lines[-1:] == ["\n"]:
                lines.pop()
        if not in_table or line.lstrip()[:1] in ("", "#"):
            lines.append(line)
    return "".join(lines)
