"""A hook's options and settings, and its error log."""

import os
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from erstwhile.errors import ErstwhileError, InvalidError, quoted

if TYPE_CHECKING:
    from erstwhile.config_files.layers import Layer

_OPTIONS = {"--store": "store", "--workspace": "workspace", "-w": "workspace", "--config": "config"}


def parse_options(arguments: Sequence[str]) -> dict[str, str]:
    options = {}
    rest = iter(arguments)
    for argument in rest:
        name, equals, value = argument.partition("=")
        if name not in _OPTIONS or not (value := value if equals else next(rest, "")):
            raise InvalidError(f"{quoted(name)} is unknown or lacks its value; the options are {', '.join(_OPTIONS)}")
        options[_OPTIONS[name]] = value
    return options


class HookSettings(NamedTuple):
    store: str
    workspace: str | None
    layers: "list[Layer]"
    with_lessons: bool

    @classmethod
    def load(cls, options: Mapping[str, str], cwd: str | None) -> "HookSettings":
        from erstwhile.integrations.projects import locate, open_folder

        location = locate(open_folder(cwd), **options, as_client=True, skip_untrusted=True)
        with_lessons = True
        for layer in location.layers:
            section = layer.settings(lambda name, value: name == "task_memory" and isinstance(value, dict))
            if (enabled := section.get("task_memory", {}).get("enabled")) is not None:
                with_lessons = str(enabled).lower() not in ("false", "no", "off", "0")
        return cls(location.store, location.workspace, location.layers, with_lessons)


def log_error(error: BaseException) -> None:
    """The host hides what a hook prints, so the latest failure is also kept in a file."""
    import platformdirs

    line = f"erstwhile hook: {error if isinstance(error, ErstwhileError) else repr(error)}"
    with suppress(OSError, ValueError):
        print(line, file=sys.stderr, flush=True)
    with suppress(OSError):
        path = platformdirs.user_log_path("erstwhile", appauthor=False, ensure_exists=True) / "hook.log"
        with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {line}\n".encode(errors="replace"))
