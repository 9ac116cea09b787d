"""The files that a coding run read, edited and created, and the names that it saw defined in them."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from erstwhile.traces.commands import Command, command_of, commands_of, here_documents
from erstwhile.traces.results import is_read_only
from erstwhile.types.traces import Call, Trace

PATH = re.compile(
    r"(?<![\w/.:-])(?:[A-Za-z]:)?[/\\]?(?:[\w.@-]{1,80}[/\\]){0,20}[\w-][\w.-]{0,80}\.[A-Za-z]\w{0,7}(?![\w/(])"
)

_PATH_ARGUMENTS = ("file_path", "path", "filePath", "target_file", "notebook_path", "absolute_path")
_PATCHED = re.compile(r"^(?:\*\*\* Update File: |\+\+\+ (?:b/)?)(\S+)", re.MULTILINE)
_DELETED = re.compile(r"^\*\*\* Delete File: (\S+)", re.MULTILINE)
_DIFFED = re.compile(r"^diff --git a/(\S+)", re.MULTILINE)
_WRITES = re.compile(r"""open\([^)]*['"][wa]\+?['"]|write_text|writeFile""")
_DEFINITION = r"(?:class|def|func|fn|function|interface|struct|enum|trait|module) +([A-Za-z_]\w{3,60})"
_DEFINED = re.compile(rf"\b{_DEFINITION}")
_FOUND = re.compile(rf"^(?:\./)?([\w./-]{{3,200}}\.\w{{1,8}}):(?:\d+:)?(?:\s*(?:\w+ )?{_DEFINITION})?", re.MULTILINE)
_TEST = re.compile(
    r"(?:^|/)(?:tests?|testing|__tests__|specs?|e2e)/|(?:^|/)(?:test_|conftest\.)|[_.](?:test|spec)s?\.\w+$"
)
_MAX_CHARACTERS = 20_000


@dataclass
class FileUse:
    """Paths are relative to the working directory where that is known."""

    edited: dict[str, None] = field(default_factory=dict)
    read: dict[str, None] = field(default_factory=dict)
    # The files that a search found.
    found: dict[str, None] = field(default_factory=dict)
    created: set[str] = field(default_factory=set)
    # What was edited or created, by its latest change.
    written: dict[str, None] = field(default_factory=dict)
    # What was deleted or moved away and not written again, each with the index of the call that did it.
    removed: dict[str, int] = field(default_factory=dict)
    definitions: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))


def is_among(path: str, created: set[str]) -> bool:
    """Whether a path is one that the run created, or is in such a folder."""
    parts = path.removeprefix("./").partition("::")[0].split("/")
    return any("/".join(parts[:length]) in created for length in range(1, len(parts) + 1))


def is_test(path: str) -> bool:
    return bool(_TEST.search(path))


def path_argument(call: Call) -> str | None:
    """The file or folder of a call to a file tool."""
    args = call.args if isinstance(call.args, dict) else {}
    return next((path for name in _PATH_ARGUMENTS if isinstance(path := args.get(name), str)), None)


def file_use(trace: Trace) -> FileUse:
    use, root = FileUse(), str(trace.environment.get("working_directory") or trace.environment.get("cwd") or "")
    root = root.replace("\\", "/").rstrip("/") or _common_folder(trace)

    def relative(path: str) -> str:
        path = path.replace("\\", "/")
        return (path.removeprefix(f"{root}/") if root else path).removeprefix("./")

    for index, call in enumerate(trace.tool_graph):
        use.removed |= dict.fromkeys(map(relative, _removed_paths(call)), index)
        result = call.result[:_MAX_CHARACTERS] if isinstance(call.result, str) else ""
        actions = [(action, relative(path)) for action, path in _actions(call, result)]
        for action, path in actions:
            if action == "write":
                use.removed.pop(path, None)
            # A command also writes folders and devices.
            if action != "read" and (command_of(call) is None or PATH.fullmatch(path)):
                use.written.pop(path, None)
                use.written[path] = None
            if action == "write" and path not in use.read and path not in use.found and path not in use.edited:
                use.created.add(path)
            elif path not in use.created:
                {"read": use.read, "found": use.found}.get(action, use.edited)[path] = None
        if len(read := {path for action, path in actions if action == "read"}) == 1:
            use.definitions[read.pop()].update(_DEFINED.findall(result))
        for path, name in _FOUND.findall(result) if not call.failed else ():
            use.found[relative(path)] = None
            use.definitions[relative(path)].update([name] if name else [])
    return use


def _common_folder(trace: Trace) -> str:
    """The shortest absolute path that a command changes to, which is most often the repository."""
    lines = (command_of(call) or "" for call in trace.tool_graph)
    folders = {match[1] for line in lines if (match := re.match(r"cd (/[^\s;&]+?)/? ?(?:&&|;)", line))}
    return min(folders, key=len, default="")


def _actions(call: Call, result: str) -> Iterator[tuple[str, str]]:
    """Each path with `read`, `edit`, or `write` for a whole file."""
    if command_of(call) is None:
        path = path_argument(call)
        if path and not call.failed and ("file_path" in call.args or PATH.fullmatch(path.replace(" ", "_"))):
            is_read = is_read_only(call.tool) or call.args.get("command") == "view"
            yield "read" if is_read else "write" if {"content", "file_text"} & call.args.keys() else "edit", path
        elif "patch" in call.tool.lower() and not call.failed:
            texts = call.args.values() if isinstance(call.args, dict) else [call.args]
            yield from (("edit", path) for text in texts for path in _PATCHED.findall(str(text)[:_MAX_CHARACTERS]))
        return
    for command in commands_of(call):
        yield from _command_actions(command, failed=call.failed)
    inline = [word for command in commands_of(call) for word in command.arguments if "\n" in word or "open(" in word]
    for script in [*here_documents(call), *inline]:
        yield from (("edit", path) for path in _PATCHED.findall(script))
        quoted = re.findall(r"""['"]([^'"\s]{3,200})['"]""", script) if _WRITES.search(script) else []
        yield from (("edit", path) for path in quoted if "/" in path and PATH.fullmatch(path))
    yield from (("edit", path) for path in _DIFFED.findall(result) if _shows_own_changes(call))


def _removed_paths(call: Call) -> Iterator[str]:
    if call.failed:
        return
    for command in commands_of(call):
        paths = [word for word in command.arguments if not word.startswith("-")]
        if command.program in ("rm", "git rm", "unlink", "mv", "git mv") and "--cached" not in command.arguments:
            yield from (command.folder + path for path in (paths[:-1] if command.program.endswith("mv") else paths))
    if "patch" in call.tool.lower():
        texts = call.args.values() if isinstance(call.args, dict) else [call.args]
        yield from (path for text in texts for path in _DELETED.findall(str(text)[:_MAX_CHARACTERS]))


def _shows_own_changes(call: Call) -> bool:
    """`git diff` without a revision shows the working tree, and `git show` someone's earlier commit."""
    diffs = (command for command in commands_of(call) if command.program == "git diff")
    return any(all(word.startswith("-") or PATH.fullmatch(word) for word in diff.arguments) for diff in diffs)


def _command_actions(command: Command, *, failed: bool) -> Iterator[tuple[str, str]]:
    paths = [word for word in command.arguments if PATH.fullmatch(word)]
    yield from (("write", path) for path in command.outputs)
    if command.program == "mkdir":
        yield from (("write", word.rstrip("/")) for word in command.arguments if not word.startswith("-"))
    elif command.program == "touch":
        yield from (("write", path) for path in paths)
    elif command.program in ("mv", "cp", "patch", "tee") and not failed:
        yield from (("write", path) for path in (paths[:1] if command.program == "patch" else paths[-1:]))
    elif command.purpose == "edit" and not command.outputs and not failed:
        yield from (("edit", path) for path in paths[-1:])
    elif command.purpose == "inspect" and command.program in ("cat", "nl", "sed", "head", "tail", "grep", "rg", "awk"):
        yield from (("read", path) for path in paths[-1:] if not failed)
