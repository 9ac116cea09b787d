"""Where a hook's memory is, and where it says what went wrong."""

import os
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from erstwhile.errors import ErstwhileError, InvalidError, quoted

_OPTIONS = {"--store": "store", "--workspace": "workspace", "-w": "workspace", "--config": "config"}


def options_of(arguments: Sequence[str]) -> dict[str, str]:
    options = {}
    rest = iter(arguments)
    for argument in rest:
        name, equals, value = argument.partition("=")
        if name not in _OPTIONS or not (value := value if equals else next(rest, "")):
            raise InvalidError(f"{quoted(name)} is unknown or lacks its value; the options are {', '.join(_OPTIONS)}")
        options[_OPTIONS[name]] = value
    return options


class Setting(NamedTuple):
    store: str
    workspace: str | None
    config: str | None
    with_lessons: bool

    @classmethod
    def of(cls, options: Mapping[str, str], cwd: str | None) -> "Setting":
        from erstwhile import config_files
        from erstwhile.integrations import projects

        # The open folder's files must not choose where its user's text is sent.
        path = config_files.find_file(options.get("config"), trust_folder=False)
        settings = config_files.read_yaml(path, lambda name, _: name in ("store", "task_memory")) if path else {}
        configured = config_files.expand(settings.get("store"))
        anchored = config_files.anchored_store(configured, path.resolve().parent) if path and configured else None
        store = config_files.chosen_store(options.get("store"), anchored)
        workspace = projects.workspace_for(projects.open_folder(cwd), store, options.get("workspace"))
        enabled = config_files.expand((settings.get("task_memory") or {}).get("enabled"))
        with_lessons = str(enabled).lower() not in ("false", "no", "off", "0")
        return cls(store, workspace, options.get("config"), with_lessons)


def report(error: BaseException) -> None:
    """The host hides what a hook prints, so the latest failure is also kept in a file."""
    import platformdirs

    line = f"erstwhile hook: {error if isinstance(error, ErstwhileError) else repr(error)}"
    with suppress(OSError, ValueError):
        print(line, file=sys.stderr, flush=True)
    with suppress(OSError):
        path = platformdirs.user_log_path("erstwhile", appauthor=False, ensure_exists=True) / "hook.log"
        with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {line}\n".encode(errors="replace"))
