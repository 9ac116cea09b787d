"""Adding Erstwhile to the user-wide settings of an MCP client, and taking it out again."""

import os
import shlex
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import platformdirs

from erstwhile.errors import ConflictError, DeniedError, InvalidError, quoted, suggestion
from erstwhile.folder import disk
from erstwhile.folder.encoding import text_of
from erstwhile.integrations.clients import json_settings, toml_settings

CLIENTS = ("claude-code", "cursor", "codex", "claude-desktop")

# Clients start us in the folder that they have open. Without -P, Python would import that folder's modules.
_LAUNCH = ("-P", "-m", "erstwhile")

Edit = Callable[[str], str]


@dataclass(frozen=True)
class Change:
    path: Path
    before: bytes | None
    after: bytes | None

    @property
    def is_needed(self) -> bool:
        return self.before != self.after


def connect(client: str, options: Sequence[str] = (), *, undo: bool = False) -> list[Change]:
    """Edits the client's files: none of them, if one can't be read. The server and the hooks both get `options`."""
    changes = [_planned(path, edit) for path, edit in _edits(client, options, undo).items()]
    for change in changes:
        if change.is_needed and change.after is not None:
            with disk.explained(change.path):
                if _read(change.path) != change.before:
                    raise ConflictError(f"{change.path} changed meanwhile; close the client and try again")
                # A file in a folder of dotfiles is often a link, and must stay one.
                disk.replace(change.path.resolve(), change.after, 0o600 if change.before is None else None)
    return changes


def _edits(client: str, options: Sequence[str], undo: bool) -> dict[Path, Edit]:
    def server(*own: str, **fields: str) -> dict[str, object] | None:
        return None if undo else {**fields, "command": sys.executable, "args": [*_LAUNCH, "mcp", *own, *options]}

    home = Path.home()
    match client:
        case "claude-code":
            moved = _named_folder("CLAUDE_CONFIG_DIR")
            hook = None if undo else shlex.join([Path(sys.executable).as_posix(), *_LAUNCH, "hook", *options])
            entry = server("--project", ".", type="stdio")
            return {
                (moved or home) / ".claude.json": partial(json_settings.with_server, server=entry),
                (moved or home / ".claude") / "settings.json": partial(json_settings.with_hooks, command=hook),
            }
        case "cursor":
            entry = server("--project", "${workspaceFolder}", type="stdio")
            return {home / ".cursor" / "mcp.json": partial(json_settings.with_server, server=entry, comments=True)}
        case "codex":
            folder = _named_folder("CODEX_HOME") or home / ".codex"
            return {folder / "config.toml": partial(toml_settings.with_server, server=server("--project", "."))}
        case "claude-desktop":
            folder = platformdirs.user_config_path("Claude", appauthor=False, roaming=True)
            return {folder / "claude_desktop_config.json": partial(json_settings.with_server, server=server())}
    raise InvalidError(f"the client {quoted(client)} is unknown; {suggestion(client, CLIENTS)}")


def _named_folder(variable: str) -> Path | None:
    return Path(named).expanduser() if (named := os.environ.get(variable)) else None


def _read(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


def _planned(path: Path, edit: Edit) -> Change:
    with disk.explained(path):
        before = _read(path)
    text, encoding = text_of(before or b"", path)
    if before and encoding.encode(text) != before:
        raise InvalidError(f"{path} holds bytes that are not valid {encoding.codec}; nothing was changed")
    if path.suffix == ".json" and not text.strip():
        text = "{}\n"
    try:
        edited = edit(text)
    except (ValueError, RecursionError) as error:
        raise InvalidError(f"{path} can't be edited, so nothing was changed: {error}") from None
    if edited == text:
        return Change(path, before, before)
    if before is not None and not (os.access(path, os.W_OK) and path.stat().st_mode & 0o200):
        raise DeniedError(f"{path} is read-only, so nothing was changed")
    return Change(path, before, encoding.encode(edited))
