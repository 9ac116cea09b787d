"""Runs git so that it starts no other program and heeds no inherited variable."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from erstwhile.errors import UnavailableError

_SECONDS = 240
# An older git would silently pass over the variables that carry our settings.
_OLDEST = (2, 32)
_SETTINGS = {"core.fsmonitor": "", "core.hooksPath": os.devnull, "core.quotePath": "false", "gc.auto": "0"}
_VARIABLES = {
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
    # A partial clone would otherwise fetch what it lacks, by a program that its configuration names.
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "none",
    "LC_ALL": "C",
}


class GitError(UnavailableError):
    """Git ran, and failed."""


@dataclass(frozen=True)
class Git:
    folder: Path
    settings: Mapping[str, str] = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)

    def run(self, *arguments: str, source: IO[bytes] | None = None, sink: IO[bytes] | None = None) -> bytes:
        """What the command prints, unless that goes to `sink`."""
        program = shutil.which("git")
        if program is None:
            raise UnavailableError("git is not installed, or not on the PATH")
        try:
            if _version(program) < _OLDEST:
                raise UnavailableError(f"git {_OLDEST[0]}.{_OLDEST[1]} or newer is needed; {program} is older")
            done = subprocess.run(
                [Path(program).absolute(), "--no-pager", *arguments],
                cwd=self.folder,
                env=self._environment(),
                stdin=source or subprocess.DEVNULL,
                stdout=sink or subprocess.PIPE,
                stderr=subprocess.PIPE,
                timeout=_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise UnavailableError(f"git {arguments[0]} took more than {_SECONDS} s") from None
        except OSError as error:
            raise UnavailableError(f"git can't be started: {error.strerror}") from None
        if done.returncode:
            raise GitError(f"git {arguments[0]} failed: {done.stderr.decode(errors='replace').strip()[:500]}")
        return done.stdout or b""

    def ask(self, *arguments: str) -> str | None:
        """A short answer, or None from a command that says no by failing."""
        try:
            return os.fsdecode(self.run(*arguments)).removesuffix("\n")
        except GitError:
            return None

    def blobs(self, ids: Sequence[str], scratch: Path | None = None) -> Iterator[bytes | None]:
        """Many blobs from one run of git, with only one in memory at a time. A missing one is None."""
        if not ids:
            return
        with TemporaryFile(dir=scratch) as asked, TemporaryFile(dir=scratch) as answer:
            asked.write("".join(f"{id}\n" for id in ids).encode())
            asked.seek(0)
            self.run("cat-file", "--batch", source=asked, sink=answer)
            answer.seek(0)
            for _ in ids:
                size = answer.readline().split()[-1]
                yield answer.read(int(size) + 1)[:-1] if size.isdigit() else None

    def _environment(self) -> dict[str, str]:
        environment = _inherited()
        # Unlike `-c`, these variables can carry a key that holds an equals sign.
        settings = {**_SETTINGS, **self.settings}
        for number, (key, value) in enumerate(settings.items()):
            environment |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        return {**environment, "GIT_CONFIG_COUNT": str(len(settings)), **_VARIABLES, **self.variables}


@cache
def _version(program: str) -> tuple[int, ...]:
    done = subprocess.run([program, "--version"], env=_inherited(), capture_output=True, timeout=_SECONDS)
    return tuple(int(number) for number in re.findall(rb"\d+", done.stdout)[:2])


def _inherited() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.upper().startswith("GIT_")}
