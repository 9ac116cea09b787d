"""Shell commands: the program that each one runs, how it was invoked, and what it is for."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from importlib.resources import files
from pathlib import PurePosixPath

from erstwhile.extraction.lexicon import parse_sections
from erstwhile.types.traces import Call

LISTS = parse_sections(files(__package__).joinpath("lists", "commands.txt").read_text("utf-8"))
# The purposes for which a repository has a command of its own.
PROJECT_PURPOSES = ("test", "lint", "build", "run")
# The tools, in lower case, through which a coding agent runs commands and works on files.
CODING_TOOLS = (*LISTS["shell_tools"], *LISTS["file_tools"])

BUILD_FILES = {name: names for name, *names in map(str.split, LISTS["build_files"])}

_PURPOSES = {
    name: purpose
    for purpose in ("inspect", "housekeeping", "setup", "install", *PROJECT_PURPOSES)
    for name in LISTS[purpose]
}
_PURPOSE_BY_NAME = {
    "test": re.compile(r"(?:^|[^a-z])(?:(?:run|unit|do)?tests?|specs?|e2e)(?![a-z])"),
    "lint": re.compile(r"(?:^|[^a-z])(?:lint|format|fmt|typecheck|check)(?![a-z])"),
    "build": re.compile(r"(?:^|[^a-z])(?:build|compile)(?![a-z])"),
    "run": re.compile(r" (?:dev|start|serve|runserver)$"),
}
_HERE_DOCUMENT = re.compile(r"<<-?[ \t]*(['\"]?)(\w+)\1([^\n]*)\n(.*?)(?:\n[ \t]*\2[ \t]*(?=\n|\Z)|\Z)", re.DOTALL)
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=.*", re.DOTALL)
_VERSION = re.compile(r"(?:(?<=python)|(?<=pip))[\d.]+$|\.(?:exe|cmd|bat)$")
_SEPARATORS = frozenset({"&&", "||", ";", "|", "&", "\n", "(", ")"})
_MAX_CHARACTERS = 20_000


@dataclass(frozen=True)
class Command:
    """One simple command of a command line."""

    # Without its interpreter and wrappers, and with its subcommand: `pytest`, `npm test` or `scripts/check.py`.
    program: str
    # The words up to its arguments, with any `cd` and variables: `cd api && CI=1 python -m pytest`.
    invocation: str
    arguments: tuple[str, ...]
    # The files to which its output is redirected.
    outputs: tuple[str, ...]
    is_script: bool

    @property
    def text(self) -> str:
        return " ".join([self.invocation, *map(_quoted, self.arguments)])

    @property
    def folder(self) -> str:
        """The relative folder in which it runs, with a final slash, or else empty."""
        has_folder = self.invocation.startswith("cd ") and " && " in self.invocation
        return self.invocation.partition(" && ")[0].removeprefix("cd ").rstrip("/") + "/" if has_folder else ""

    @property
    def build_files(self) -> list[str]:
        """The script itself, or the files in which the project may define this task."""
        name = self.program.split()[0] if self.program.strip() else ""
        return [self.folder + file for file in ([name] if self.is_script else BUILD_FILES.get(name, []))]

    @property
    def purpose(self) -> str | None:
        edits_in_place = self.program in ("sed", "perl") and any(re.match(r"-\w*i", word) for word in self.arguments)
        if edits_in_place or (self.outputs and _PURPOSES.get(self.program) == "inspect"):
            return "edit"
        if {"--version", "--help", "-V"}.intersection(self.arguments):
            return "inspect"
        name = PurePosixPath(self.program).name
        # A file of tests is not the repository's runner.
        is_test_file = self.is_script and re.search(r"^test_|[_.]test\.|^(?:check|verify)_", name)
        by_name = (purpose for purpose, pattern in _PURPOSE_BY_NAME.items() if pattern.search(name))
        # A name shows the purpose of a project's script or task, but not of an installed program.
        is_projects_own = (self.is_script and not is_test_file) or " " in self.program
        return _PURPOSES.get(self.program) or (next(by_name, None) if is_projects_own else None)


def command_of(call: Call) -> str | None:
    """The command line of a call to a shell, whatever the tool is called."""
    if isinstance(call.args, str):
        return call.args if call.tool.lower() in LISTS["shell_tools"] else None
    args = call.args if isinstance(call.args, dict) else {}
    command = args.get("command") or args.get("cmd")
    if isinstance(command, list):
        words = list(map(str, command))
        return words[2] if len(words) == 3 and words[1] in ("-c", "-lc", "-Command") else shlex.join(words)
    # An editor tool's `command` is its action.
    return command if isinstance(command, str) and "path" not in args else None


def commands_of(call: Call) -> tuple[Command, ...]:
    return parse_commands(command_of(call) or "")


def parse_commands(line: str) -> tuple[Command, ...]:
    return _parse(line[:_MAX_CHARACTERS])


def main_command(call: Call) -> Command | None:
    """The last command of a line that does more than look at, edit or tidy files."""
    acting = (command for command in commands_of(call) if command.purpose not in ("inspect", "edit", "housekeeping"))
    ordered = sorted(acting, key=lambda command: command.purpose not in ("setup", "install"))
    return ordered[-1] if ordered else None


def here_documents(call: Call) -> list[str]:
    return [match[4] for match in _HERE_DOCUMENT.finditer((command_of(call) or "")[:_MAX_CHARACTERS])]


@lru_cache(maxsize=2048)
def _parse(line: str) -> tuple[Command, ...]:
    commands, folder = [], ""
    for words in _split(_HERE_DOCUMENT.sub(r"\3", line).replace("\\\n", " ").replace("$(pwd)", "$PWD")):
        if words[0] == "cd" and len(words) == 2:
            # An absolute path is most often the repository itself, and differs between machines.
            folder = "" if words[1].startswith(("/", "~", "$")) or ":" in words[1] else f"cd {_quoted(words[1])} && "
        elif command := _command(words, folder):
            commands.append(command)
    return tuple(commands)


def _split(line: str) -> Iterator[list[str]]:
    lexer = shlex.shlex(line, posix=True, punctuation_chars="();<>|&\n")
    lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t\r", True, ""
    try:
        tokens = list(lexer)
    except ValueError:
        tokens = line.split()
    words: list[str] = []
    for token in [*tokens, ";"]:
        if token.strip("\n") in _SEPARATORS or token in _SEPARATORS or set(token) == {"\n"}:
            yield from [words] if words and not words[0].startswith("#") else []
            words = []
        else:
            words.append(token)


def _command(tokens: Sequence[str], folder: str) -> Command | None:
    words, outputs = _without_redirections(tokens)
    start = 0
    while start < len(words) and (length := _prefix_length(words[start:])):
        start += length
    if start >= len(words):
        return None
    name, stop = _name(words[start]), start + 1
    program, is_script = name, "/" in words[start] and not words[start].startswith("/") and "bin/" not in words[start]
    if name in LISTS["interpreters"] and words[stop : stop + 1] == ["-m"] and stop + 1 < len(words):
        program, is_script, stop = words[stop + 1], False, stop + 2
    elif name in LISTS["interpreters"] and stop < len(words) and not words[stop].startswith("-"):
        program, is_script, stop = words[stop].removeprefix("./"), True, stop + 1
    elif is_script or (re.match(r"\.?/?bin/", words[start]) and not words[start].startswith("/")):
        program, is_script = words[start].removeprefix("./"), True
    if PurePosixPath(program).name in LISTS["with_subcommands"]:
        stop += words[stop : stop + 1] == ["run"] and name in ("npm", "yarn", "pnpm", "bun")
        if stop < len(words) and re.fullmatch(r"[a-z][\w:.-]*", words[stop]):
            program, stop = f"{program} {words[stop]}", stop + 1
    invocation = folder + " ".join(map(_quoted, words[:stop]))
    return Command(program, invocation, tuple(words[stop:]), outputs, is_script)


def _name(word: str) -> str:
    return _VERSION.sub("", PurePosixPath(word.replace("\\", "/")).name or word)


def _prefix_length(words: Sequence[str]) -> int:
    """The number of leading words that only set up how the program runs."""
    if " ".join(words[:2]) in LISTS["wrappers"] and len(words) > 2:
        return 2
    if words[0] in LISTS["wrappers"] and len(words) > 1:
        return 2 if words[0] == "timeout" else 1
    return int(bool(_ASSIGNMENT.fullmatch(words[0])))


def _without_redirections(tokens: Sequence[str]) -> tuple[list[str], tuple[str, ...]]:
    words: list[str] = []
    outputs, operator = [], ""
    for token in tokens:
        if operator:
            outputs += [token] if operator in (">", ">>") and token != "/dev/null" else []
            operator = ""
        elif token and set(token) <= set("<>&"):
            # The "2" of "2>" is not an argument, and its target holds no edit.
            is_stream = words[-1:] in (["1"], ["2"])
            words, operator = words[:-1] if is_stream else words, "<" if is_stream else token
        else:
            words.append(token)
    return words, tuple(outputs)


def _quoted(word: str) -> str:
    return shlex.quote(word) if re.search(r"[\s'\"<>|;&()]", word) or not word else word


def step_name(call: Call) -> str:
    """The tool, and for a shell the program, as in `Bash: pytest`. A script of the moment has no lasting name."""
    command = main_command(call)
    is_named = command and (command.purpose or not (command.is_script or command.program in LISTS["interpreters"]))
    return f"{call.tool}: {command.program[:60]}" if command and is_named and command.purpose != "setup" else call.tool


def by_step(calls: Sequence[Call]) -> list[Call]:
    """The calls with the names of their steps in place of their tools."""
    return [
        call if (name := step_name(call)) == call.tool else call.model_copy(update={"tool": name}) for call in calls
    ]


def split_step(name: str) -> tuple[str, str | None]:
    """A step's tool and program."""
    tool, _, program = name.partition(": ")
    return tool, program or None
