"""A git repository's history: one `code` episode per commit."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from erstwhile.errors import InvalidError
from erstwhile.filesystem.git import OFFLINE_VARIABLES, find_git
from erstwhile.importers.base import Item, Items, Source

_MAX_FILES = 500
# The flags after the format keep a repository's own settings from running programs or changing the output.
_LOG_ARGUMENTS = [
    *("log", "--reverse", "-z", "--format=%H%x00%P%x00%an%x00%aI%x00%B", "--encoding=UTF-8", "--ignore-missing"),
    *("--no-renames", "--no-ext-diff", "--no-textconv", "--no-show-signature", "--no-notes", "--no-color", "--root"),
]
_PARTIAL_CLONE = re.compile(r"(?s)remote\..*\.promisor(?:\ntrue)?|extensions\.partialclone\n.*")
_TREELESS_CLONE = re.compile(r"(?s)remote\..*\.partialclonefilter\n.*tree(?::|%3A).*")


def is_repository(path: Path) -> bool:
    return (path / ".git").exists() or ((path / "HEAD").is_file() and (path / "objects").is_dir())


def read(source: Source) -> Items:
    path, repo = source.path, source.path.resolve().name.removesuffix(".git")
    detail = _available_detail(source)
    fields = _run(path, *_LOG_ARGUMENTS, detail, "HEAD", "--")
    commit = next(fields, None)
    while commit:
        parents, author, date, message = islice(fields, 4)
        # Each is the lines added, the lines removed and the file's name.
        changes: list[list[str]] = []
        while (field := next(fields, None)) is not None and ("\t" in field or len(field.strip()) == 1):
            changes.append(field.lstrip("\n").split("\t", 2) if "\t" in field else ["", "", next(fields)])
        metadata: dict[str, object] = {"repo": repo, "commit": commit}
        # The oldest commit of a shallow clone seems to add every file.
        if not parents and _had_parents(path, commit):
            source.notify(
                "this is a shallow clone, so its oldest commit lists no files; run `git fetch --unshallow` for the rest"
            )
            metadata["files_changed"] = []
        else:
            metadata["files_changed"] = [change[2] for change in changes[:_MAX_FILES]]
            metadata |= {"diff_summary": _diff_summary(changes)} if detail == "--numstat" else {}
        if "\ufffd" in author + message:
            source.notify(
                "some commits are not in the encoding that they declare, so they have \ufffd for some characters"
            )
        yield Item(
            f"{path} commit {commit[:10]}",
            {
                "type": "code",
                "content": message.strip() or f"Commit {commit[:10]}, with no message",
                "source": "git",
                "author": author.strip() or None,
                "timestamp": date or None,
                "metadata": metadata,
            },
            identity=("git", commit),
        )
        commit = field and field.strip()


def _available_detail(source: Source) -> str:
    """The option of `git log` that shows as much of each change as the clone has without fetching."""
    settings = list(_run(source.path, "config", "--list", "-z"))
    if any(map(_TREELESS_CLONE.fullmatch, settings)):
        source.notify("this is a treeless clone, so its commits list no files")
        return "--no-patch"
    if any(map(_PARTIAL_CLONE.fullmatch, settings)):
        source.notify("this is a partial clone, so its commits have file names but no counts of lines")
        return "--name-status"
    return "--numstat"


def _had_parents(path: Path, commit: str) -> bool:
    return "\nparent " in "".join(_run(path, "cat-file", "commit", commit)).partition("\n\n")[0]


def _diff_summary(changes: list[list[str]]) -> str:
    added, removed = (sum(int(change[side]) for change in changes if change[side].isdigit()) for side in (0, 1))
    return f"+{added} -{removed} across {len(changes)} file{'s' * (len(changes) != 1)}"


def _run(path: Path, *arguments: str) -> Iterator[str]:
    """The NUL-separated fields of a command's output, as git produces them."""
    # Inside a git hook these variables would point git at another repository.
    environment = {name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE")}
    with tempfile.TemporaryFile() as errors:
        with subprocess.Popen(
            [find_git(), *arguments],
            cwd=path,
            stdout=subprocess.PIPE,
            stderr=errors,
            env=environment | OFFLINE_VARIABLES,
        ) as git:
            assert git.stdout is not None
            rest = b""
            while block := git.stdout.read(1 << 16):
                *fields, rest = (rest + block).split(b"\0")
                yield from (field.decode(errors="replace") for field in fields)
            yield from [rest.decode(errors="replace")] if rest.strip() else ()
        if git.returncode:
            errors.seek(0)
            raise InvalidError(f"git can't read {path}: {' '.join(errors.read().decode(errors='replace').split())}")
