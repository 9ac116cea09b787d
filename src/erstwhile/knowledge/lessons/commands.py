"""Lessons from shell commands: those that work in a repository, and what gets past each recurring error."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from erstwhile.text.hashing import digest
from erstwhile.traces.command_errors import error_of, find_recoveries
from erstwhile.traces.commands import PROJECT_PURPOSES, Command, main_command
from erstwhile.traces.files import file_use, is_among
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
# A command that has failed to start in this many of its latest runs no longer works.
_MAX_LATEST_FAILURES = 2

Fields = dict[str, Any]


def error_key(signature_key: Sequence[str]) -> list[str]:
    return ["command error", *signature_key]


def drafts(trace: Trace, algorithm: Algorithm) -> Iterator[tuple[list[Any], Draft]]:
    created = file_use(trace).created
    yield from _command_drafts(trace, created, algorithm)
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
            yield error_key(error.key), Draft(form="command_error", algorithm=algorithm, extra=details, **fields)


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
        yield ["command", program.rpartition("/")[2]], draft


def _is_scratch(command: Command, created: set[str]) -> bool:
    """Whether the run made the script, or the folder in which it runs."""
    folder = command.invocation.partition(" && ")[0].removeprefix("cd ") if " && " in command.invocation else ""
    return is_among(command.program.partition(" ")[0], created) or is_among(folder, created)


def command_fields(drafts: Sequence[Draft]) -> Fields | None:
    """`drafts` are newest first."""
    worked = [draft for draft in drafts if draft.outcome == "success"]
    if not any(draft.outcome == "success" for draft in drafts[:_MAX_LATEST_FAILURES]):
        return None
    failed: dict[str, str] = {}
    for draft in reversed(drafts):
        failed |= draft.extra.get("failures", {})
        if draft.outcome == "success":
            failed.pop(draft.fix or "", None)
    invocations = Counter(draft.fix for draft in worked if draft.fix not in failed) or Counter([worked[0].fix])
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


def error_fields(drafts: Sequence[Draft]) -> Fields | None:
    """None unless there is something to do: a fix that explains itself, or one that two runs found."""
    counts = Counter(draft.fix for draft in drafts if draft.fix)
    conclusive = {draft.fix for draft in drafts if draft.extra.get("conclusive")}
    ranked = [(fix, count) for fix, count in counts.most_common() if count > 1 or fix in conclusive]
    fixes = [fix for fix, count in ranked[:_MAX_FIXES] if 2 * count >= ranked[0][1]]
    edits = [draft.extra["lines"] for draft in drafts if draft.extra.get("lines")]
    lines = Counter(line for added in edits for line in added).most_common(_MAX_LINES)
    if not fixes and (common := [line for line, count in lines if count > 1 and 2 * count >= len(edits)]):
        fixes = [f"add {' and '.join(f'`{line}`' for line in common)} to the script"]
    if not fixes:
        return None
    tool, error = drafts[0].tool, Counter(draft.error for draft in drafts).most_common(1)[0][0] or ""
    programs = {draft.extra.get("program") for draft in drafts}
    subject = f"`{programs.pop()}`" if len(programs) == 1 and None not in programs else "a command"
    return {
        "section": "pitfalls",
        "tool": tool,
        "error": error,
        "fix": fixes[0],
        "title": error[:200],
        "when_to_use": f'When {subject} fails with "{error}"',
        "content": f'If {subject} fails with "{error}", {"; or ".join(fixes)}.',
    }
