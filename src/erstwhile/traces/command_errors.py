"""Why a command failed, and the change after which that error was gone."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from erstwhile.traces.commands import Command, commands_of, here_documents, main_command
from erstwhile.traces.files import path_argument
from erstwhile.traces.results import main_line
from erstwhile.types.traces import Call, Trace

# `unavailable`: the program itself can't run. `environment`: something that it needs is missing. `own`: the run's code
# or tests are wrong. `passing`: nothing is wrong, or it will pass.
Cause = Literal["unavailable", "environment", "own", "passing", "other"]

_DECLINED = re.compile(
    r"(?i)(?:user|a person) (?:doesn't want|does not want|rejected|denied|declined|cancell?ed)"
    r"|(?:rejected|denied|interrupted|cancell?ed|aborted) by (?:the )?user"
    r"|requires? approval|requested permissions|permission to use|hook (?:blocked|error|denied)"
)
_TRANSIENT = re.compile(
    r"(?i)timed? ?out|connection (?:reset|aborted)|ECONNRESET|EAI_AGAIN"
    r"|temporar(?:y|ily) (?:failure|unavailable)|rate limit"
    r"|too many requests|service unavailable|bad gateway|KeyboardInterrupt"
    r"|^killed|^\W*exit code -?\d+\W*$|^(?:error|failed)$"
)
_OWN = re.compile(
    r"\b(?:Assertion|Syntax|Indentation|Tab|Type|Attribute|Name|Key|Value|Index|Reference|Range"
    r"|UnboundLocal|ZeroDivision|Recursion)Error\b"
    r"|(?i:^\W*(?:E +)?assert\b|^\W*FAIL|\b\d+ (?:tests? )?(?:failed|failing|errors?|problems?)\b|failures=|errors=)"
    r"|error(?: TS\d+|\[E\d+\])|:\d+(?::\d+)?: (?:error|undefined)|could not compile|panicked at|cannot import name"
)
_MISSING_PROGRAM = re.compile(
    r"(?i)command not found|: not found$|is not recognized as|missing script|no rule to make target|unknown command"
    r"|no such (?:sub)?command"
    r"|can't open file|cannot be directly executed|failed to spawn|could not determine executable"
)
_MISSING = re.compile(
    r"(?i)no module named|cannot find (?:module|package)|module not found|not installed|no such file|permission denied"
    r"|connection refused|ECONNREFUSED|is not set|not configured|environment variable|externally-managed|ERESOLVE"
)
_ERROR_WORDS = re.compile(
    r"(?i)^[\w.]+: |\b(?:error|fatal|denied|rejected|refused|fail\w*|broke\w*|not found|invalid|cannot|can't"
    r"|could not|unable|unrecognized|unknown|missing|requires?|must|conflict\w*|locked|in use|unsupported"
    r"|(?:did|does|is|are|has) not|please)\b"
)
_LAST_NAME = re.compile(r"^([\w.]+: [^:]{8,}: )\S+$")
_LOCATION = re.compile(
    r"^(?:E +|(?:/\S+|(?:ba|z)?sh)(?:: line \d+|:\d+|: \d+)?: |line \d+: |\w*(?:Module\w*|Import)Error: )+"
)
_ABSOLUTE_PATH = re.compile(r"(?<![\w.])(?:/[\w.@-]+)+/(?=[\w.-])")
_IMPORTER = re.compile(r" (?:imported )?from ['\"]?[.\w:]*[/\\]\S+$")
# An address and its port stay, because they tell which service is down.
_NUMBER = re.compile(r"(?<![\w.:-])(?!\d+(?:\.\d+){3}\b)(?<!port )(?:0x)?\d[\da-f]*(?:[-.:]\d+)*(?!\w)")
_WINDOW = 15
_MAX_IMMEDIATE_CALLS = 2
_MAX_FAILURES = 30
_MAX_SIGNATURE_LENGTH = 160
_MAX_COMMAND_LENGTH = 160
_MAX_ADDED_LINES = 12


@dataclass(frozen=True)
class CommandError:
    command: Command
    cause: Cause
    # The line that names the cause, without what differs between runs.
    signature: str

    @property
    def key(self) -> list[str]:
        """A missing thing is the same error for any program, but another message may mean anything."""
        is_specific = self.cause in ("unavailable", "environment") or re.search(r"^[\w.]+: .{12}", self.signature)
        words = re.findall(r"[\w<>]+(?:[./-]\w+)*", self.signature.lower())
        return [" ".join(words), "" if is_specific else self.command.program]


@dataclass(frozen=True)
class Recovery:
    """One of `fix` and `added_lines` is set."""

    # What to do, in the imperative.
    fix: str | None = None
    # Whether one run is enough to show it. Other changes may be particular to their task.
    is_conclusive: bool = False
    # The lines that were added to the run's own script.
    added_lines: tuple[str, ...] = ()


def mentions_refusal(message: str) -> bool:
    """Whether an error reads as if a user or a policy refused the call. Any tool can write such a message."""
    return bool(_DECLINED.search(message))


def error_of(call: Call) -> CommandError | None:
    """None for a call that succeeded, and for one that only looked at, edited or tidied files."""
    if (command := main_command(call)) is None or not call.failed:
        return None
    is_raw = isinstance(call.result, str) and call.result.strip() and (call.error or "").strip()[:40] in call.result
    line = main_line(call.result) if is_raw else call.error or ""
    # In a longer line, the command that failed may be another.
    if any(line.startswith(f"{other.program}: ") for other in commands_of(call) if other.program != command.program):
        return None
    message = _NUMBER.sub("<n>", _ABSOLUTE_PATH.sub("", _IMPORTER.sub("", _LOCATION.sub("", line))))
    cause = _cause(line, command)
    # In "no such table: books", the name is the run's own.
    message = _LAST_NAME.sub(r"\1<name>", message) if cause == "other" else message
    return CommandError(
        command,
        cause,
        textwrap.shorten(message, _MAX_SIGNATURE_LENGTH, placeholder="…") or message[:_MAX_SIGNATURE_LENGTH],
    )


def _cause(line: str, command: Command) -> Cause:
    name = re.escape(command.program.split()[0].rpartition("/")[2])
    if mentions_refusal(line) or _TRANSIENT.search(line):
        return "passing"
    names_program = re.search(
        rf"(?i)no module named '?{name}\b(?![.\w])|{name}: (?:no such file|permission denied)", line
    )
    if _MISSING_PROGRAM.search(line) or names_program:
        return "unavailable"
    if _MISSING.search(line) or _OWN.search(line):
        return "environment" if _MISSING.search(line) else "own"
    # Any other last line is a report, such as a linter's score.
    return "other" if _ERROR_WORDS.search(line) else "own"


def find_recoveries(trace: Trace) -> Iterator[tuple[Call, CommandError, Recovery | None]]:
    calls = trace.tool_graph
    errors = ((index, error) for index, call in enumerate(calls) if (error := error_of(call)))
    lasting = [(index, error) for index, error in errors if error.cause not in ("own", "passing")]
    for index, error in lasting[:_MAX_FAILURES]:
        yield calls[index], error, _recovery(calls, index, error)


def _recovery(calls: Sequence[Call], index: int, error: CommandError) -> Recovery | None:
    since = index + 1
    for later in range(index + 1, min(index + 1 + _WINDOW, len(calls))):
        command = main_command(calls[later])
        if command is None or not _is_retry(error, command):
            continue
        again = error_of(calls[later])
        if again and again.key == error.key:
            # What was tried before this didn't help.
            since = later + 1
        elif not (again and again.cause in ("unavailable", "passing")):
            return _change(error, command, calls[:since], calls[since : later + 1])
    return None


def _is_retry(error: CommandError, command: Command) -> bool:
    failed = error.command
    if command.program == failed.program or (failed.purpose and command.purpose == failed.purpose != "setup"):
        return True
    if command.purpose in ("setup", "install"):
        return False
    is_sibling = error.cause == "unavailable" or failed.purpose is None
    has_same_arguments = bool(failed.arguments) and failed.arguments == command.arguments
    is_same_tool = " " in failed.program and failed.program.split()[0] == command.program.split()[0] != "git"
    is_test_runner = command.purpose == "test" and "test" in failed.program and not failed.is_script
    return is_sibling and (has_same_arguments or is_same_tool or is_test_runner)


def _change(error: CommandError, retry: Command, before: Sequence[Call], after: Sequence[Call]) -> Recovery | None:
    failed, words = error.command, set(re.findall(r"[\w.-]{3,}", error.signature))
    commands = [command for call in after for command in commands_of(call) if call is after[-1] or not call.failed]
    setup = [command for command in commands if _is_setup_for(command, words) and command != retry]
    first = list(dict.fromkeys(_code(command.text) for command in setup))[:2]
    has_edits = any(command.purpose == "edit" for command in commands) or any(map(_is_file_edit, after))
    is_conclusive = not has_edits or error.cause == "unavailable"
    is_other = _invocation(retry) != _invocation(failed) or (retry.invocation != failed.invocation and not has_edits)
    if is_other and (is_conclusive or (error.cause == "environment" and not first)):
        instead = f"use {_code(retry.invocation)} instead of {_code(failed.invocation)}"
        if (prefix := retry.invocation.removesuffix(f" {failed.invocation}")) != retry.invocation:
            instead = f"put {_code(prefix)} before the command"
        return Recovery(f"run {first[0]}, and {instead}" if first else instead, is_conclusive)
    if first:
        is_general = all(command.program not in ("mkdir", "touch", "ln") for command in setup)
        is_general &= error.cause != "other" or (retry.arguments == failed.arguments and not has_edits)
        return Recovery(f"run {', then '.join(first)} first", is_general)
    dropped = [word for word in failed.arguments if word not in retry.arguments]
    added = [word for word in retry.arguments if word not in failed.arguments]
    if not (has_edits or dropped) and added and added[0].startswith("-"):
        is_immediate = len(after) <= _MAX_IMMEDIATE_CALLS and not after[-1].failed and error.cause == "other"
        return Recovery(f"add {_code(' '.join(added))} to {_code(retry.invocation)}", is_immediate)
    if len(dropped) == 1 and dropped[0].strip("-") in error.signature:
        fix = f"use {_code(added[0])} instead of {_code(dropped[0])}" if added else f"leave out {_code(dropped[0])}"
        return Recovery(fix, dropped[0].startswith("-"))
    lines = _added_lines(before, after) if failed.is_script and not failed.purpose else ()
    return Recovery(added_lines=lines) if lines else None


def _invocation(command: Command) -> str:
    """Agents write `python`, `python3` and `./` by turns."""
    return re.sub(r"(?<![\w/])python3? (?!-)|(?<!\S)\./", "", command.invocation).replace("python3 ", "python ")


def _is_setup_for(command: Command, error_words: set[str]) -> bool:
    if command.program in ("mkdir", "touch"):
        return any(part in error_words for word in command.arguments for part in word.split("/"))
    # An error often names the tool that has to be run first.
    words = [*command.program.split()[1:], *command.arguments[:2]]
    is_named = command.purpose is None and not command.is_script and not error_words.isdisjoint(words)
    return is_named or command.purpose in ("setup", "install", "build")


def _is_file_edit(call: Call) -> bool:
    return path_argument(call) is not None and not {"content", "new_string", "edits"}.isdisjoint(call.args)


def _written(call: Call) -> list[str]:
    texts = [call.args.get(name) for name in ("content", "new_string")] if _is_file_edit(call) else here_documents(call)
    return [line.strip() for text in texts if isinstance(text, str) for line in text.splitlines()]


def _added_lines(before: Sequence[Call], after: Sequence[Call]) -> tuple[str, ...]:
    known = {line for call in before[-_WINDOW:] for line in _written(call)}
    lines = (line for call in after for line in _written(call) if line not in known)
    # Calls and settings, and not the comments, imports and output around them.
    useful = (line for line in lines if 10 < len(line) <= 100 and re.match(r"(?!print|#|import |from )\w.*[(=]", line))
    # A call that goes on over several lines is named, and the lines of its arguments are left out.
    closed = (f"{line}...)" if line.endswith("(") else line for line in useful if not line.endswith((",", "\\")))
    whole = (line for line in closed if sum(map(line.count, "([{")) == sum(map(line.count, ")]}")))
    return tuple(dict.fromkeys(whole))[:_MAX_ADDED_LINES]


def _code(text: str) -> str:
    return f"`{text[:_MAX_COMMAND_LENGTH]}`"
