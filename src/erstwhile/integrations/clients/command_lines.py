"""Updating the commands in a client's settings, while keeping whatever the user has added to them."""

import re
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

# A client runs the command in its open folder. Without -P, Python would import that folder's modules.
_LAUNCH = ("-P", "-m", "erstwhile")
_VARIABLES = {"--store": "ERSTWHILE_STORE", "--workspace": "ERSTWHILE_WORKSPACE", "--config": "ERSTWHILE_CONFIG"}
_OPTIONS = {name: name for name in (*_VARIABLES, "--project")} | {"-w": "--workspace"}
_SHELL_WORD = re.compile(r"""(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^\s'"\\;])+|;""")
_PROGRAM = re.compile(r"(?:^|[/\\])erstwhile(?:\.exe)?$")
_PYTHON = re.compile(r"(?:^|[/\\])(?:python|py)[\w.]*$")


class Options(NamedTuple):
    """Options by name, such as `--store`. `explicit` options override a command's; `defaults` only fill gaps."""

    explicit: Mapping[str, str]
    defaults: Mapping[str, str]


class _Word(NamedTuple):
    value: str
    # As it is written, so that a shell's quotes and variables survive.
    text: str


class _Command(NamedTuple):
    # Up to and including the program's name.
    launcher: list[_Word]
    arguments: list[_Word]


def server_command(entry: Mapping[str, Any], options: Options) -> dict[str, Any]:
    """The `command` and `args` for a client's entry, which is empty if it is new."""
    old = _split_entry(entry)
    arguments = _with_options(old.arguments, options, entry.get("env"))
    python = _python_position(old.launcher)
    launch = _LAUNCH if python is None else _python_arguments([word.value for word in old.launcher[python + 1 :]])
    return {"command": sys.executable, "args": [*launch, "mcp", *(word.value for word in arguments)]}


def hook_command(line: str | None, options: Options) -> str:
    """The shell command for a hook, which is None if it is new."""
    executable = shlex.quote(Path(sys.executable).as_posix())
    old = _split(_shell_words(line or "erstwhile hook"), "hook")
    if line and not old.launcher:
        # It is nested in a command of the user's own, which can't be edited safely.
        return line
    launcher = [word.text for word in old.launcher]
    if (python := _python_position(old.launcher)) is not None:
        launcher[python:] = [executable, *_python_arguments(launcher[python + 1 :])]
    elif len(launcher) == 1 or launcher[-1] != "erstwhile":
        # After a wrapper such as uvx, the bare name is a package and has to stay.
        launcher[-1:] = [executable, *_LAUNCH]
    arguments = _with_options(old.arguments, options, _assignments(old.launcher))
    return " ".join([*launcher, "hook", *(word.text for word in arguments)])


def server_options(entry: Mapping[str, Any]) -> dict[str, str]:
    """The options with which an entry starts the server."""
    return _options_in_environment(entry.get("env")) | _values(_split_entry(entry).arguments)


def hook_options(line: str) -> dict[str, str]:
    command = _split(_shell_words(line), "hook")
    return _options_in_environment(_assignments(command.launcher)) | _values(command.arguments)


def _assignments(words: list[_Word]) -> dict[str, str]:
    return dict(word.value.partition("=")[::2] for word in words)


def _options_in_environment(variables: object) -> dict[str, str]:
    if not isinstance(variables, Mapping):
        return {}
    return {name: str(variables[variable]) for name, variable in _VARIABLES.items() if variables.get(variable)}


def _shell_words(line: str) -> list[_Word]:
    return [_Word("".join(shlex.split(text)), text) for text in _SHELL_WORD.findall(line)]


def _split_entry(entry: Mapping[str, Any]) -> _Command:
    arguments = entry.get("args") or []
    if not (isinstance(arguments, list) and all(isinstance(argument, str) for argument in arguments)):
        raise ValueError("the args of the erstwhile entry are not a list of strings")
    return _split([_Word(value, value) for value in [str(entry.get("command", "")), *arguments]], "mcp")


def _split(words: list[_Word], subcommand: str) -> _Command:
    """Erstwhile's options may also precede the subcommand. They are returned among its arguments."""
    launcher: list[_Word] = []
    leading: list[_Word] = []
    position = 0
    for name, group in _groups(words):
        position += len(group)
        if name:
            leading += group
        elif group[0].value == subcommand and (subcommand == "mcp" or launcher):
            return _Command(launcher, [*leading, *words[position:]])
        elif _PROGRAM.search(group[0].value):
            launcher, leading = words[:position], []
    return _Command([], leading)


def _groups(words: Sequence[_Word]) -> Iterator[tuple[str | None, list[_Word]]]:
    """Yields each of Erstwhile's options with its value, and each other word alone with None as its name."""
    rest = iter(words)
    for word in rest:
        flag, equals, _ = word.value.partition("=")
        value = next(rest, None) if flag in _OPTIONS and not equals else None
        yield _OPTIONS.get(flag), [word, value] if value else [word]


def _values(words: Sequence[_Word]) -> dict[str, str]:
    return {
        name: group[1].value if group[1:] else group[0].value.partition("=")[2]
        for name, group in _groups(words)
        if name
    }


def _with_options(words: list[_Word], options: Options, variables: object) -> list[_Word]:
    def option_words(name: str, value: str) -> list[_Word]:
        return [_Word(name, name), _Word(value, shlex.quote(value))]

    present, in_environment = _values(words), _options_in_environment(variables)
    defaults = {name: value for name, value in options.defaults.items() if name not in in_environment}
    # New options go first, ahead of any redirection or pipe.
    missing = {name: value for name, value in {**defaults, **options.explicit}.items() if name not in present}
    result = [word for name, value in missing.items() for word in option_words(name, value)]
    for name, group in _groups(words):
        result += option_words(name, options.explicit[name]) if name and name in options.explicit else group
    return result


def _python_position(launcher: list[_Word]) -> int | None:
    if [word.value for word in launcher[-2:]] != ["-m", "erstwhile"]:
        return None
    # An interpreter with an unusual name is the word before its flags.
    first_flag = len(launcher) - 2 - (len(launcher) > 2 and launcher[-3].value == "-P")
    interpreters = [position for position, word in enumerate(launcher) if _PYTHON.search(word.value)]
    return interpreters[-1] if interpreters else max(first_flag - 1, 0)


def _python_arguments(arguments: list[str]) -> list[str]:
    return arguments if "-P" in arguments else ["-P", *arguments]
