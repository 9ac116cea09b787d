"""Adding Erstwhile to the user-wide settings of an MCP client, and removing it."""

import os
from collections.abc import Callable, Mapping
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
from erstwhile.integrations.clients.json_settings import HookFormat
from erstwhile.integrations.hooks import hosts

CLIENTS = ("claude-code", "cursor", "codex", "gemini", "claude-desktop")

_HOOK_SECONDS = 10
_CODEX_MAX_SESSION_END_SECONDS = 3
_CLAUDE_PACKAGES = ("Packages/Claude_*", "Packages/Anthropic*.Claude_*")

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
    server_files: list[Path]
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
        if not (old := client.read_entry(text)):
            defaults["--tools"] = "compact"
        command = command_lines.server_command(old, Options(explicit, defaults))
        result.server_options = command_lines.server_options(old | command)
        return client.with_server(text, ({"type": "stdio"} if client.needs_type else {}) | command)

    def edit_hooks(text: str) -> str:
        if options is None:
            return json_settings.without_hooks(text, _hook_format(name))
        text, result.hook_options = _with_hooks(text, name, options, result.server_options)
        return text

    edits: dict[Path, list[Edit]] = {path: [edit_server] for path in client.server_files}
    if client.hooks_file:
        edits.setdefault(client.hooks_file, []).append(edit_hooks)
    result.changes = [_plan_change(path, steps) for path, steps in edits.items()]
    return result


def memory_options(options: Mapping[str, str]) -> dict[str, str]:
    """The options that choose a memory, which the server and the hooks have in common."""
    return {name: value for name, value in options.items() if name in ("--store", "--workspace", "--config")}


def _with_hooks(
    text: str, host: str, options: Options, server_options: dict[str, str]
) -> tuple[str, list[dict[str, str]]]:
    """The edited text, and the options of each hook in it."""
    format, is_claude_code = _hook_format(host), host == "claude-code"
    explicit = ({} if is_claude_code else {"--host": host}) | memory_options(options.explicit)
    inherited = memory_options(server_options)
    # An existing hook keeps its options. It gets only the explicit ones, and defaults that the server also has.
    shared = {name: value for name, value in options.defaults.items() if inherited.get(name) == value}
    fields = partial(command_lines.hook_fields, may_use_bash=is_claude_code)
    update = partial(fields, options=Options(explicit, shared))
    # A new hook must use the memory that the other hooks use, or else the server's.
    existing = json_settings.find_hooks(text, format)
    new = update(existing[0]) if existing else fields({}, Options(explicit, inherited))
    text = json_settings.with_hooks(text, format, new, update)
    hooks = json_settings.find_hooks(text, format)
    return text, [memory_options(command_lines.hook_options(hook, may_use_bash=is_claude_code)) for hook in hooks]


def _hook_format(host: str) -> HookFormat:
    # The hosts' default timeouts are a minute or more.
    timeout = _HOOK_SECONDS * (1000 if host == "gemini" else 1)
    events: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
        event: ({}, {"timeout": timeout}) for event in hosts.EVENTS[host].values()
    }
    # Codex and Gemini CLI have one event for every finished call, so only commands are matched.
    match host:
        case "codex":
            events["PostToolUse"] = ({"matcher": "Bash"}, {"timeout": timeout})
            events["SessionEnd"] = ({}, {"timeout": _CODEX_MAX_SESSION_END_SECONDS})
        case "gemini":
            events["AfterTool"] = ({"matcher": "run_shell_command"}, {"timeout": timeout})
            return HookFormat(events, comments=True)
        case "cursor":
            return HookFormat(events, has_groups=False, comments=True, version=1)
    return HookFormat(events)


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
    with_comments = partial(json_settings.with_server, comments=True)
    match name:
        case "claude-code":
            config_folder = _folder_from_environment("CLAUDE_CONFIG_DIR")
            hooks_file = (config_folder or home / ".claude") / "settings.json"
            return _Client(
                [(config_folder or home) / ".claude.json"], project=".", needs_type=True, hooks_file=hooks_file
            )
        case "cursor":
            return _Client(
                [home / ".cursor" / "mcp.json"],
                with_server=with_comments,
                project="${workspaceFolder}",
                needs_type=True,
                hooks_file=home / ".cursor" / "hooks.json",
            )
        case "codex":
            folder = _folder_from_environment("CODEX_HOME") or home / ".codex"
            read, edit = toml_settings.server_entry, toml_settings.with_server
            return _Client([folder / "config.toml"], read, edit, project=".", hooks_file=folder / "hooks.json")
        case "gemini":
            path = (_folder_from_environment("GEMINI_CLI_HOME") or home) / ".gemini" / "settings.json"
            return _Client([path], with_server=with_comments, project=".", hooks_file=path)
        case "claude-desktop":
            return _Client(_claude_desktop_files())
    raise InvalidError(f"the client {quoted(name)} is unknown; {suggestion(name, CLIENTS)}")


def _claude_desktop_files() -> list[Path]:
    """The Microsoft Store build reads the file in its package's folder, and the usual file only if it has none.

    Creating the first would hide the second's servers, so the files that exist are edited.
    """
    local = _folder_from_environment("LOCALAPPDATA")
    packages = [path for pattern in _CLAUDE_PACKAGES for path in sorted(local.glob(pattern))] if local else []
    folders = [package / "LocalCache" / "Roaming" / "Claude" for package in packages]
    folders.append(platformdirs.user_config_path("Claude", appauthor=False, roaming=True))
    files = [folder / "claude_desktop_config.json" for folder in folders]
    return [path for path in files if path.exists()] or files[:1]


def _folder_from_environment(variable: str) -> Path | None:
    return Path(value).expanduser() if (value := os.environ.get(variable)) else None


def _read(path: Path) -> bytes | None:
    return path.read_bytes() if path.exists() else None


def _plan_change(path: Path, edits: list[Edit]) -> Change:
    with disk.translate_errors(path):
        before = _read(path)
    text, encoding = decode_file(before or b"", path)
    if not encoding.is_exact:
        raise InvalidError(f"{path} holds bytes that are not valid {encoding.codec}; nothing was changed")
    if path.suffix == ".json" and not text.strip():
        text = "{}\n"
    edited = text
    try:
        for edit in edits:
            edited = edit(edited)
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
