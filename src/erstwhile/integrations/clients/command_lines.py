"""Updating the commands in a client's settings, while keeping whatever the user has added to them."""

import platform
import re
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

# A client runs the command in its open folder. Without -P, Python would import that folder's modules.
_LAUNCH = ("-P", "-m", "erstwhile")
_VARIABLES = {"--store": "ERSTWHILE_STORE", "--workspace": "ERSTWHILE_WORKSPACE", "--config": "ERSTWHILE_CONFIG"}
_OPTIONS = {name: name for name in (*_VARIABLES, "--project", "--tools", "--host")} | {"-w": "--workspace"}
_SHELL_WORD = re.compile(r"""(?:'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^\s'"\\;])+|;""")
_POWERSHELL_WORD = re.compile(r"""(?:'[^']*'|"[^"]*"|[^\s'";])+|;""")
_POWERSHELL_QUOTED = re.compile(r"""'((?:[^']|'')*)'|"([^"]*)\"""")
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


def hook_fields(old: Mapping[str, Any], options: Options, *, may_use_bash: bool) -> dict[str, str]:
    """The `command` for a hook, whose entry is empty if it is new, and its `shell` if it needs one.

    On Windows, hosts run hooks in PowerShell. Claude Code does so only without Git Bash, or when told to.
    """
    powershell = _is_powershell(old, may_use_bash)
    line = _hook_command(old.get("command"), options, powershell)
    if _is_windows() and not (powershell or "shell" in old) and _needs_translation(line):
        words = (_quote(word.value, powershell=True) for word in _shell_words(line, powershell=False))
        return {"command": f"& {' '.join(words)}", "shell": "powershell"}
    return {"command": line} | ({"shell": old["shell"]} if "shell" in old else {})


def _is_windows() -> bool:
    return platform.system() == "Windows"


def _is_powershell(hook: Mapping[str, Any], may_use_bash: bool) -> bool:
    return hook.get("shell") == "powershell" or (_is_windows() and not may_use_bash)


def _needs_translation(line: str) -> bool:
    """Whether a line is only a program and its arguments, quoted in a way that PowerShell would misread."""
    words = _shell_words(line, powershell=False)
    is_plain = all(word.text == shlex.quote(word.value) for word in words) and "=" not in words[0].text
    return is_plain and (line.startswith("'") or any("'" in word.value for word in words))


def _quote(value: str, powershell: bool) -> str:
    if not powershell:
        return shlex.quote(value)
    # PowerShell takes typographic apostrophes for quotes too.
    return value if re.fullmatch(r"[\w./:-]+", value) else "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", value) + "'"


def _hook_command(line: str | None, options: Options, powershell: bool) -> str:
    executable = _quote(Path(sys.executable).as_posix(), powershell)
    old = _split(_shell_words(line or "erstwhile hook", powershell), "hook")
    if line and not old.launcher:
        # It is nested in a command of the user's own, which can't be edited safely.
        return line
    launcher = [word.text for word in old.launcher]
    if (python := _python_position(old.launcher)) is not None:
        launcher[python:] = [executable, *_python_arguments(launcher[python + 1 :])]
    elif len(launcher) == 1 or launcher[-1] != "erstwhile":
        # After a wrapper such as uvx, the bare name is a package and has to stay.
        launcher[-1:] = [executable, *_LAUNCH]
    if powershell and launcher[0].startswith("'"):
        # Without the call operator, a quoted path is only a string.
        launcher.insert(0, "&")
    arguments = _with_options(old.arguments, options, _assignments(old.launcher), powershell)
    return " ".join([*launcher, "hook", *(word.text for word in arguments)])


def server_options(entry: Mapping[str, Any]) -> dict[str, str]:
    """The options with which an entry starts the server."""
    return _options_in_environment(entry.get("env")) | _values(_split_entry(entry).arguments)


def hook_options(hook: Mapping[str, Any], *, may_use_bash: bool) -> dict[str, str]:
    command = _split(_shell_words(hook["command"], _is_powershell(hook, may_use_bash)), "hook")
    return _options_in_environment(_assignments(command.launcher)) | _values(command.arguments)


def _assignments(words: list[_Word]) -> dict[str, str]:
    return dict(word.value.partition("=")[::2] for word in words)


def _options_in_environment(variables: object) -> dict[str, str]:
    if not isinstance(variables, Mapping):
        return {}
    return {name: str(variables[variable]) for name, variable in _VARIABLES.items() if variables.get(variable)}


def _shell_words(line: str, powershell: bool) -> list[_Word]:
    if powershell:
        return [
            _Word(_POWERSHELL_QUOTED.sub(lambda match: match[2] or (match[1] or "").replace("''", "'"), text), text)
            for text in _POWERSHELL_WORD.findall(line)
        ]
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


def _with_options(words: list[_Word], options: Options, variables: object, powershell: bool = False) -> list[_Word]:
    def option_words(name: str, value: str) -> list[_Word]:
        return [_Word(name, name), _Word(value, _quote(value, powershell))]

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
