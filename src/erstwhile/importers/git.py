"""A git repository's history: one `code` episode per commit."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from erstwhile.errors import InvalidError, UnavailableError
from erstwhile.importers.base import Item, Items
from erstwhile.text.decoding import decode_narrow

_MAX_FILES = 500
# The flags after the format keep a repository's own settings from running programs or changing the output.
_LOG_ARGUMENTS = [
    *("log", "--reverse", "-z", "--numstat", "--format=%H%x00%an%x00%aI%x00%B", "--encoding=UTF-8", "--ignore-missing"),
    *("--no-renames", "--no-ext-diff", "--no-textconv", "--no-show-signature", "--no-notes", "--no-color", "--root"),
    *("HEAD", "--"),
]


def is_repository(path: Path) -> bool:
    return (path / ".git").exists() or ((path / "HEAD").is_file() and (path / "objects").is_dir())


def read(path: Path) -> Items:
    repo = path.resolve().name.removesuffix(".git")
    fields = _log(path)
    commit = next(fields, None)
    while commit:
        author, date, message = islice(fields, 3)
        changes: list[list[str]] = []
        while (field := next(fields, None)) is not None and "\t" in field:
            changes.append(field.lstrip("\n").split("\t", 2))
        yield Item(
            f"{path} commit {commit[:10]}",
            {
                "type": "code",
                "content": message.strip() or f"Commit {commit[:10]}, with no message",
                "source": "git",
                "author": author.strip() or None,
                "timestamp": date or None,
                "metadata": {"repo": repo, "commit": commit, **_summary(changes)},
            },
            identity=("git", commit),
        )
        commit = field and field.strip()


def _summary(changes: list[list[str]]) -> dict[str, object]:
    added, removed = (sum(int(change[side]) for change in changes if change[side].isdigit()) for side in (0, 1))
    return {
        "files_changed": [change[2] for change in changes[:_MAX_FILES]],
        "diff_summary": f"+{added} -{removed} across {len(changes)} file{'s' * (len(changes) != 1)}",
    }


def _log(path: Path) -> Iterator[str]:
    """The NUL-separated fields of the log, as git produces them."""
    # Inside a git hook these variables would point git at another repository.
    environment = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
    with tempfile.TemporaryFile() as errors:
        try:
            git = subprocess.Popen(
                ["git", *_LOG_ARGUMENTS], cwd=path, stdout=subprocess.PIPE, stderr=errors, env=environment
            )
        except FileNotFoundError:
            raise UnavailableError(f"importing the history of {path} needs git on the PATH") from None
        with git:
            assert git.stdout is not None
            rest = b""
            while block := git.stdout.read(1 << 16):
                *fields, rest = (rest + block).split(b"\0")
                yield from map(decode_narrow, fields)
        if git.returncode:
            errors.seek(0)
            raise InvalidError(f"git can't read {path}: {' '.join(decode_narrow(errors.read()).split())}")
