"""Lessons from shell commands: those that work in a repository, and what gets past each recurring error."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from erstwhile.text.hashing import digest
from erstwhile.traces.command_errors import CommandError, error_of, find_recoveries
from erstwhile.traces.commands import BUILD_FILES, PROJECT_PURPOSES, Command, commands_of, main_command
from erstwhile.traces.files import FileUse, file_use, is_among
from erstwhile.traces.sketches import trace_keywords
from erstwhile.types.lessons import Algorithm, Draft
from erstwhile.types.traces import Trace

SECTION = "commands"
# What these lessons are looked up by.
SUBJECT = digest("lesson", SECTION)

_ACTIONS = {
    "test": "Run the tests",
    "lint": "Check or format the code",
    "build": "Build the project",
    "run": "Start the application",
}
_MAX_EXAMPLE_CHARACTERS = 120
_MAX_FIXES = 2
_MAX_LINES = 2
_MAX_OTHER_NAMES = 3
_BUILD_FILE_NAMES = frozenset(name for names in BUILD_FILES.values() for name in names)
# Agents write `python`, `python3` and `./` by turns.
_SPELLING = re.compile(r"(?<=`)(?:python3? (?!-))?(?:\./)?")
_QUOTED_NAME = re.compile(r"""['"]([\w./-]+)['"]""")

Fields = dict[str, Any]


def command_key(command: Command) -> list[str]:
    return ["command", command.program.rpartition("/")[2]]


def removal_key(path: str) -> list[str]:
    """Of a lesson that has no text. Its evidence says when a build file was deleted."""
    return ["removed file", path]


def error_keys(error: CommandError) -> list[list[str]]:
    """The error's own key. Then, if it quotes a name, the key for all the names that only had to be created."""
    general = _QUOTED_NAME.sub("<name>", error.signature)
    return [["command error", *error.key], *([["missing path", general]] if general != error.signature else [])]


def drafts(trace: Trace, algorithm: Algorithm) -> Iterator[tuple[list[Any], Draft]]:
    use = file_use(trace)
    created = use.created
    yield from _command_drafts(trace, created, algorithm)
    yield from _removal_drafts(trace, use, algorithm)
    task = " ".join(trace_keywords(trace)) or None
    for call, error, recovery in find_recoveries(trace):
        if recovery:
            fields: Fields = {"tool": call.tool, "error": error.signature, "fix": recovery.fix, "query": task}
            program = None if _is_scratch(error.command, created) else error.command.program
            details = {
                "conclusive": recovery.is_conclusive and (program is not None or error.cause != "other"),
                "lines": list(recovery.added_lines),
                "program": program,
            }
            names = [name for name in _QUOTED_NAME.findall(error.signature) if _creates(recovery.fix or "", name)]
            details |= {"created": names[0]} if names else {}
            key = error_keys(error)[-1 if names else 0]
            yield key, Draft(form="command_error", algorithm=algorithm, extra=details, **fields)


def _creates(fix: str, name: str) -> bool:
    return bool(re.match(rf"run `(?:mkdir|touch) [^`]*(?<![\w-]){re.escape(name)}(?![\w-])", fix))


def _removal_drafts(trace: Trace, use: FileUse, algorithm: Algorithm) -> Iterator[tuple[list[Any], Draft]]:
    """One for each build file or project's script that the run deleted, and did not use again."""
    for path, index in use.removed.items():
        is_project_script = Command(path, path, (), (), is_script=True).purpose in PROJECT_PURPOSES
        if (is_project_script or path.rpartition("/")[2] in _BUILD_FILE_NAMES) and not is_among(path, use.created):
            later = [main_command(call) for call in trace.tool_graph[index + 1 :] if not call.failed]
            later += commands_of(trace.tool_graph[index])[-1:]
            if not any(command and path in command.build_files for command in later):
                yield removal_key(path), Draft(form="command", algorithm=algorithm, outcome="failure")


def _command_drafts(trace: Trace, created: set[str], algorithm: Algorithm) -> Iterator[tuple[list[Any], Draft]]:
    """One for each program, with how the run last got it to start. A failing test shows that its runner works."""
    worked: dict[str, tuple[str, Command]] = {}
    broken: dict[str, tuple[str, Command, str]] = {}
    for call in trace.tool_graph:
        command, error = main_command(call), error_of(call)
        if command is None or command.purpose not in PROJECT_PURPOSES or _is_scratch(command, created):
            continue
        # Checking the run's own sample with the program under development is not how the project is checked.
        if command.purpose != "test" and any(is_among(word, created) for word in command.arguments):
            continue
        if not call.failed or (error and error.cause == "own"):
            worked[command.program] = (call.tool, command)
        elif error and error.cause == "unavailable":
            broken[command.program] = (call.tool, command, error.signature)
            if command.program in worked and worked[command.program][1].invocation == command.invocation:
                del worked[command.program]
    for program in worked | broken:
        tool, command, *_ = worked.get(program) or broken[program]
        failures = {other.invocation: why for _, other, why in broken.values() if other.purpose == command.purpose}
        failures.pop(command.invocation if program in worked else "", None)
        is_typical = not any(is_among(word, created) for word in command.arguments)
        draft = Draft(
            form="command",
            algorithm=algorithm,
            tool=tool,
            label=command.purpose,
            fix=command.invocation,
            example=command.text if is_typical and len(command.text) <= _MAX_EXAMPLE_CHARACTERS else None,
            outcome="success" if program in worked else "failure",
            extra={"failures": failures} if failures else {},
        )
        yield command_key(command), draft


def _is_scratch(command: Command, created: set[str]) -> bool:
    """Whether the run made the script, or the folder in which it runs."""
    return is_among(command.program.partition(" ")[0], created) or is_among(command.folder.rstrip("/"), created)


def failed_invocations(drafts: Sequence[Draft]) -> dict[str, str]:
    """Those that could not start when they were last tried, each with its error. `drafts` are newest first."""
    failed: dict[str, str] = {}
    for draft in reversed(drafts):
        failed |= draft.extra.get("failures", {})
        if draft.outcome == "success":
            failed.pop(draft.fix or "", None)
    return failed


def command_fields(drafts: Sequence[Draft], working: Collection[str] = ()) -> Fields | None:
    """`drafts` are newest first, and `working` are other programs' invocations that have worked since they failed.

    None once the usual invocation has failed to start, unless another has worked since. Trying a wrong one is harmless.
    """
    failed = {other: why for other, why in failed_invocations(drafts).items() if other not in working}
    worked = [draft for draft in drafts if draft.outcome == "success"]
    if not worked or worked[0].fix in failed:
        return None
    invocations = Counter(draft.fix for draft in worked if draft.fix not in failed)
    invocation, action = invocations.most_common(1)[0][0], _ACTIONS[worked[0].label or ""]
    examples = [draft.example for draft in worked if draft.fix == invocation and draft.example]
    example = min(examples[:5], key=len, default=invocation)
    content = f"{action} with `{invocation}`" + (f", as in `{example}`." if example != invocation else ".")
    for other in [other for other in failed if other != invocation][-1:]:
        content += f' `{other}` fails here with "{failed[other]}".'
    return {
        "section": SECTION,
        "label": worked[0].label,
        "title": f"{action}: {invocation}"[:200],
        "when_to_use": action,
        "content": content,
    }


def error_fields(drafts: Sequence[Draft], met: CommandError | None = None) -> Fields | None:
    """None unless there is something to do: a fix that explains itself, or one that two runs found.

    It is worded for the error that was just `met`, if any. One about missing paths is otherwise for the most frequent.
    """
    names = Counter(draft.extra["created"] for draft in drafts if "created" in draft.extra)
    if names:
        usual = met.signature if met else Counter(draft.error for draft in drafts).most_common(1)[0][0]
        drafts = [draft for draft in drafts if draft.error == usual]
    counts = Counter(draft.fix for draft in drafts if draft.fix)
    conclusive = {draft.fix for draft in drafts if draft.extra.get("conclusive") or names.total() > 1}
    ranked = [(fix, count) for fix, count in counts.most_common() if count > 1 or fix in conclusive]
    fixes = [fix for fix, count in ranked[: 1 if names else _MAX_FIXES] if 2 * count >= ranked[0][1]]
    fixes = list({_SPELLING.sub("", fix): fix for fix in reversed(fixes)}.values())[::-1]
    edits = [draft.extra["lines"] for draft in drafts if draft.extra.get("lines")]
    lines = Counter(line for added in edits for line in added).most_common(_MAX_LINES)
    if not fixes and (common := [line for line, count in lines if count > 1 and 2 * count >= len(edits)]):
        fixes = [f"add {' and '.join(f'`{line}`' for line in common)} to the script"]
    if not fixes:
        return None
    tool, error = drafts[0].tool, Counter(draft.error for draft in drafts).most_common(1)[0][0] or ""
    programs = {draft.extra.get("program") for draft in drafts} | ({met.command.program} if met else set())
    subject = f"`{programs.pop()}`" if len(programs) == 1 and None not in programs else "a command"
    others = [f"`{name}`" for name, _ in names.most_common() if name != drafts[0].extra["created"] and not met]
    likewise = f" Do likewise for {', '.join(others[:_MAX_OTHER_NAMES])}." if others else ""
    return {
        "section": "pitfalls",
        "tool": tool,
        "error": error,
        "fix": fixes[0],
        "title": error[:200],
        "when_to_use": f'When {subject} fails with "{error}"',
        "content": f'If {subject} fails with "{error}", {"; or ".join(fixes)}.{likewise}',
    }
