"""The state of the user's own repository, which is only ever read."""

import os
from collections.abc import Iterator
from pathlib import Path

from erstwhile.errors import InvalidError, NotFoundError, UnavailableError, quoted
from erstwhile.folder.bounds import Bounds, is_internal
from erstwhile.folder.commands import Git, GitError
from erstwhile.folder.disk import shown
from erstwhile.folder.patches import PATCH_OPTIONS, private_names, visible_part
from erstwhile.model.fields import JsonObject

_STATUSES = {"A": "added", "D": "deleted", "M": "modified", "T": "modified"}
_CONFLICTS = {"AA", "AU", "DD", "DU", "UA", "UD", "UU"}
# To look inside a submodule, git would run there with that repository's own filters.
_NO_SUBMODULES = "--ignore-submodules=dirty"
_NO_FILTER = {"clean": "", "smudge": "", "process": "", "required": "false"}


def status(bounds: Bounds) -> JsonObject:
    """The changed files. One with both staged and unstaged changes is listed twice. A detached head has no branch."""
    git, prefix = _repository(bounds.root)
    report = git.run("status", "--porcelain", "-z", "--untracked-files=all", "--no-renames", _NO_SUBMODULES, "--", ".")
    files = []
    for line in os.fsdecode(report).split("\0")[:-1]:
        name = line[3:].removeprefix(prefix)
        if line[3:].startswith(prefix) and not _is_hidden(bounds, name):
            files += [{"path": shown(name), "status": word, "staged": staged} for word, staged in _changes(line[:2])]
    head = git.ask("symbolic-ref", "--quiet", "HEAD")
    return {"branch": head and shown(head.removeprefix("refs/heads/")), "clean": not files, "files": files}


def diff(bounds: Bounds, ref: str | None = None) -> str:
    """How the tracked files, staged or not, differ from a commit: by default, from the last one."""
    if ref is not None and not (isinstance(ref, str) and ref.isprintable() and ref and not ref.startswith("-")):
        raise InvalidError(f"{quoted(ref)} is not a git ref; give a branch, a tag or a commit")
    git, _ = _repository(bounds.root)
    # Only a commit will do: a tree such as `HEAD:secrets` would show files under names that no pattern hides.
    named = git.ask("rev-parse", "--verify", "--quiet", ref or "HEAD")
    base = named and git.ask("rev-parse", "--verify", "--quiet", f"{named}^{{commit}}")
    if not base or base.startswith("^"):
        if ref not in (None, "HEAD"):
            raise NotFoundError(f"{quoted(ref)} names no commit; give one branch, tag or commit")
        base = git.run("hash-object", "-t", "tree", "--stdin").decode().strip()
    # `git diff` rewrites the index even with optional locks off. This command never does.
    patch = git.run("diff-index", *PATCH_OPTIONS, _NO_SUBMODULES, "--relative", base, "--", ".")
    private = private_names(patch, git, bounds, ends_on_disk=True)
    return visible_part(patch, lambda name: name in private or _is_hidden(bounds, name))


def is_committed(file: Path) -> bool:
    """Whether the last commit of the file's repository holds it as it is now. Without git, it doesn't."""
    try:
        git, _ = _repository(file.parent)
        committed = git.ask("rev-parse", "--verify", "--quiet", f"HEAD:./{file.name}")
        # Unlike a status, this is not misled by `assume-unchanged`. It still converts line ends as git would.
        return committed is not None and committed == git.ask("hash-object", "--", file.name)
    except (NotFoundError, UnavailableError):
        return False


def _repository(folder: Path) -> tuple[Git, str]:
    """Git with the repository's filters turned off, and the way from the repository's top to the workspace."""
    git = Git(folder)
    try:
        answer = os.fsdecode(git.run("rev-parse", "--is-inside-work-tree", "--show-prefix"))
    except GitError as error:
        if "not a git repository" not in str(error):
            raise
        answer = ""
    inside, _, prefix = answer.partition("\n")
    if inside != "true":
        raise NotFoundError("the workspace is not in a git repository; `git init` makes one")
    keys = os.fsdecode(git.run("config", "--list", "--name-only", "-z")).split("\0")
    filters = {key.rpartition(".")[0] for key in keys if key.startswith("filter.")}
    settings = {f"{name}.{key}": value for name in filters for key, value in _NO_FILTER.items()}
    return Git(folder, settings), prefix.removesuffix("\n")


def _is_hidden(bounds: Bounds, name: str) -> bool:
    return is_internal(name) or bounds.hides(name.removesuffix("/"), name.endswith("/"))


def _changes(code: str) -> Iterator[tuple[str, bool]]:
    if code == "??":
        yield "untracked", False
    elif code in _CONFLICTS:
        yield "conflicted", False
    else:
        yield from ((_STATUSES[sign], staged) for sign, staged in zip(code, (True, False), strict=True) if sign != " ")
