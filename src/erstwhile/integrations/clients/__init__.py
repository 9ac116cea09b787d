"""Adding Erstwhile to the user-wide settings of an MCP client, and removing it."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs

from erstwhile.errors import ConflictError, DeniedError, InvalidError, quoted, suggestion
from erstwhile.filesystem import disk
from erstwhile.filesystem.disk import decode_file
from erstwhile.integrations.clients import command_lines, json_settings, toml_settings
from erstwhile.integrations.clients.command_lines import Options

CLIENTS = ("claude-code", "cursor", "codex", "claude-desktop")

Edit = Callable[[str], str]


@dataclass(frozen=True)
class Change:
    path: Path
    before: bytes | None
    after: bytes | None

    @property
    def is_needed(self) -> bool:
        return self.before != self.after


@dataclass
class Plan:
    """The changes to a client's files, and the options that its server and each hook will then run with."""

    changes: list[Change] = field(default_factory=list)
    server_options: dict[str, str] = field(default_factory=dict)
    hook_options: list[dict[str, str]] = field(default_factory=list)


class _Client(NamedTuple):
    server_file: Path
    read_entry: Callable[[str], dict[str, Any]] = json_settings.server_entry
    with_server: Callable[[str, dict[str, Any] | None], str] = json_settings.with_server
    # The value of --project that stands for the client's open folder, if the client opens folders.
    project: str | None = None
    needs_type: bool = False
    hooks_file: Path | None = None


def plan(name: str, options: Options | None) -> Plan:
    """Reads and checks all the client's files, and changes none. Without options, the plan removes Erstwhile.

    An explicit `--project` applies only to a client that opens no folder of its own.
    """
    client, result = _client(name), Plan()

    def edit_server(text: str) -> str:
        if options is None:
            return client.with_server(text, None)
        explicit, defaults = dict(options.explicit), dict(options.defaults)
        if client.project:
            explicit.pop("--project", None)
            defaults = {"--project": client.project} | defaults
        old = client.read_entry(text)
        command = command_lines.server_command(old, Options(explicit, defaults))
        result.server_options = command_lines.server_options(old | command)
        return client.with_server(text, ({"type": "stdio"} if client.needs_type else {}) | command)

    def edit_hooks(text: str) -> str:
        if options is None:
            return json_settings.with_hooks(text, None)
        # New hooks must use the memory that the server uses.
        explicit, inherited = (
            {name: value for name, value in source.items() if name != "--project"}
            for source in (options.explicit, result.server_options)
        )
        new = command_lines.hook_command(None, Options(explicit, inherited))
        # An existing hook keeps its options. It gets only the explicit ones, and defaults that the server also has.
        shared = {name: value for name, value in options.defaults.items() if inherited.get(name) == value}
        edited = json_settings.with_hooks(
            text, new, partial(command_lines.hook_command, options=Options(explicit, shared))
        )
        result.hook_options = list(map(command_lines.hook_options, json_settings.hook_commands(edited)))
        return edited

    result.changes.append(_plan_change(client.server_file, edit_server))
    if client.hooks_file:
        result.changes.append(_plan_change(client.hooks_file, edit_hooks))
    return result


def apply(plan: Plan) -> None:
    for change in plan.changes:
        if change.is_needed and change.after is not None:
            with disk.translate_errors(change.path):
                if _read(change.path) != change.before:
                    raise ConflictError(
                        f"{change.path} changed while it was being edited; close the client and try again"
                    )
                # A file in a folder of dotfiles is often a link, and must stay one.
                disk.replace(change.path.resolve(), change.after, 0o600 if change.before is None else None)


def _client(name: str) -> _Client:
    home = Path.home()
    match name:
        case "claude-code":
            config_folder = _folder_from_environment("CLAUDE_CONFIG_DIR")
            hooks_file = (config_folder or home / ".claude") / "settings.json"
            return _Client(
                (config_folder or home) / ".claude.json", project=".", needs_type=True, hooks_file=hooks_file
            )
        case "cursor":
            with_server = partial(json_settings.with_server, comments=True)
            path = home / ".cursor" / "mcp.json"
            return _Client(path, with_server=with_server, project="${workspaceFolder}", needs_type=True)
        case "codex":
            path = (_folder_from_environment("CODEX_HOME") or home / ".codex") / "config.toml"
            return _Client(path, toml_settings.server_entry, toml_settings.with_server, project=".")
        case "claude-desktop":
            folder = platformdirs.user_config_path("Claude", appauthor=False, roaming=True)
            return _Client(folder / "claude_desktop_config.json")
    raise InvalidError(f"the client {quoted(name)} is unknown; {suggestion(name, CLIENTS)}")


def _folder_from_environment(variable: str) -> Path | None:
    return Path(value).expanduser() if (value := os.environ.get(variable)) else None


def _read(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


def _plan_change(path: Path, edit: Edit) -> Change:
    with disk.translate_errors(path):
        before = _read(path)
    text, encoding = decode_file(before or b"", path)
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
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise DeniedError(f"{folder} is not a folder that can be written to, so nothing was changed")
    return Change(path, before, encoding.encode(edited))
