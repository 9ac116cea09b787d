"""Running git safely, and reading the state of the user's repository."""

import codecs
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from erstwhile.errors import InvalidError, NotFoundError, TooLargeError, UnavailableError, quoted
from erstwhile.filesystem.disk import read_bytes, shown
from erstwhile.filesystem.permissions import PathPolicy, is_internal
from erstwhile.text.decoding import decode_narrow
from erstwhile.types.base import JsonObject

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


LONGEST_PATCH = 2_000_000
# With no renames, each file's heading names it twice and names no other file.
PATCH_OPTIONS = (
    "-p",
    "--no-renames",
    "--no-ext-diff",
    "--no-textconv",
    "--no-color",
    "--submodule=short",
    "--full-index",
)
_HEADING = b"diff --git "
_BLOB_IDS = re.compile(rb"(?m)^index ([0-9a-f]+)\.\.([0-9a-f]+)")
# Git shows no lines of a larger file.
_LARGEST_CHECKED = 512 << 20


def filter_patch(patch: bytes, is_hidden: Callable[[str], bool]) -> str:
    """A patch made with `PATCH_OPTIONS` as text. One that is too long says so on its last line."""
    sections = _sections(patch)
    text = "".join(decode_narrow(_HEADING + section) for section in sections if not is_hidden(_name(section)))
    if len(text) <= LONGEST_PATCH:
        return text
    kept = text[: text.rfind("\n", 0, LONGEST_PATCH) + 1]
    return f"{kept}[The diff is cut here: {len(text) - len(kept):,} more characters.]\n"


def private_names(patch: bytes, git: Git, bounds: PathPolicy, *, ends_on_disk: bool = False) -> set[str]:
    """The files that are private on either side. Each is judged whole, as a hunk may show a key without its label."""
    private: set[str] = set()
    stored: list[tuple[str, str]] = []
    for section in _sections(patch):
        name, ids = _name(section), _BLOB_IDS.search(section)
        if ids is None or bounds.hides(name):
            continue
        old, new = (id.decode() if id.strip(b"0") else None for id in ids.groups())
        stored += [(name, id) for id in (old, None if ends_on_disk else new) if id]
        if ends_on_disk and new and _is_private_on_disk(bounds, name):
            private.add(name)
    blobs = git.blobs([id for _, id in stored])
    return private | {
        name for (name, _), data in zip(stored, blobs, strict=True) if bounds.is_private(name, data or b"")
    }


def _is_private_on_disk(bounds: PathPolicy, name: str) -> bool:
    try:
        return bounds.is_private(name, read_bytes(bounds.root / name, _LARGEST_CHECKED))
    except TooLargeError:
        return True
    except OSError:
        # A link or a submodule, of which a patch shows only the target.
        return bounds.is_private_name(name)


def _sections(patch: bytes) -> list[bytes]:
    # No line of content can be taken for a heading, as each begins with a sign or a space.
    return re.split(b"(?m)^" + _HEADING, patch)[1:]


def _name(section: bytes) -> str:
    both = section[: section.index(b"\n")]
    name = both[: len(both) // 2]
    if name.startswith(b'"'):
        name = codecs.decode(name[1:-1], "unicode_escape").encode("latin-1")
    return os.fsdecode(name.removeprefix(b"a/"))


_STATUSES = {"A": "added", "D": "deleted", "M": "modified", "T": "modified"}
_CONFLICTS = {"AA", "AU", "DD", "DU", "UA", "UD", "UU"}
# To look inside a submodule, git would run there with that repository's own filters.
_NO_SUBMODULES = "--ignore-submodules=dirty"
_NO_FILTER = {"clean": "", "smudge": "", "process": "", "required": "false"}


def status(bounds: PathPolicy) -> JsonObject:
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


def diff(bounds: PathPolicy, ref: str | None = None) -> str:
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
    return filter_patch(patch, lambda name: name in private or _is_hidden(bounds, name))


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


def _is_hidden(bounds: PathPolicy, name: str) -> bool:
    return is_internal(name) or bounds.hides(name.removesuffix("/"), name.endswith("/"))


def _changes(code: str) -> Iterator[tuple[str, bool]]:
    if code == "??":
        yield "untracked", False
    elif code in _CONFLICTS:
        yield "conflicted", False
    else:
        yield from ((_STATUSES[sign], staged) for sign, staged in zip(code, (True, False), strict=True) if sign != " ")
