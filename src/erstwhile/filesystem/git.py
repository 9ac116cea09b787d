"""Running git safely, and reading the state of the user's repository."""

import codecs
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from erstwhile.errors import InvalidError, NotFoundError, TooLargeError, UnavailableError, quoted
from erstwhile.filesystem.disk import display_name, read_bytes
from erstwhile.filesystem.permissions import PathPolicy, is_internal
from erstwhile.text.decoding import detect_encoding
from erstwhile.types.base import JsonObject

_TIMEOUT = 240
# An older git would silently ignore the GIT_CONFIG_* variables that carry these settings.
_MIN_VERSION = (2, 32)
_SETTINGS = {"core.fsmonitor": "", "core.hooksPath": os.devnull, "core.quotePath": "false", "gc.auto": "0"}
# A partial clone would otherwise fetch what it lacks, by a program that its configuration names.
OFFLINE_VARIABLES = {"GIT_NO_LAZY_FETCH": "1", "GIT_ALLOW_PROTOCOL": "none"}
_VARIABLES = {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C", **OFFLINE_VARIABLES}

MAX_PATCH_LENGTH = 2_000_000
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
_MAX_CHECKED_BYTES = 512 << 20

_STATUSES = {"A": "added", "D": "deleted", "M": "modified", "T": "modified"}
_CONFLICTS = {"AA", "AU", "DD", "DU", "UA", "UD", "UU"}
# To look inside a submodule, git would run there with that repository's own filters.
_NO_SUBMODULES = "--ignore-submodules=dirty"
_NO_FILTER = {"clean": "", "smudge": "", "process": "", "required": "false"}


class GitError(UnavailableError):
    """Git ran, and failed."""


def find_git() -> str:
    """The path of git. On Windows, `shutil.which` and a bare name would prefer a program in the current folder."""
    name = "git.exe" if sys.platform == "win32" else "git"
    for folder in os.get_exec_path():
        program = Path(folder.strip('"'), name)
        if program.is_absolute() and os.access(program, os.X_OK) and program.is_file():
            return str(program)
    raise UnavailableError("git is not installed, or not on the PATH")


@dataclass(frozen=True)
class Git:
    folder: Path
    settings: Mapping[str, str] = field(default_factory=dict)
    variables: Mapping[str, str] = field(default_factory=dict)

    def run(self, *arguments: str, source: IO[bytes] | None = None, sink: IO[bytes] | None = None) -> bytes:
        """Returns the command's output, unless it is written to `sink`."""
        program = find_git()
        try:
            if _version(program) < _MIN_VERSION:
                raise UnavailableError(
                    f"git {_MIN_VERSION[0]}.{_MIN_VERSION[1]} or newer is needed; {program} is older"
                )
            process = subprocess.run(
                [program, "--no-pager", *arguments],
                cwd=self.folder,
                env=self._environment(),
                stdin=source or subprocess.DEVNULL,
                stdout=sink or subprocess.PIPE,
                stderr=subprocess.PIPE,
                timeout=_TIMEOUT,
            )
        except subprocess.TimeoutExpired:
            raise UnavailableError(f"git {arguments[0]} took more than {_TIMEOUT} s") from None
        except OSError as error:
            raise UnavailableError(f"git can't be started: {error.strerror}") from None
        if process.returncode:
            raise GitError(f"git {arguments[0]} failed: {process.stderr.decode(errors='replace').strip()[:500]}")
        return process.stdout or b""

    def query(self, *arguments: str) -> str | None:
        """A command's short output, or None if the command fails."""
        try:
            return os.fsdecode(self.run(*arguments)).removesuffix("\n")
        except GitError:
            return None

    def blobs(self, ids: Sequence[str], scratch: Path | None = None) -> Iterator[bytes | None]:
        """Many blobs from one run of git, with only one in memory at a time. A missing blob is None."""
        if not ids:
            return
        with TemporaryFile(dir=scratch) as request, TemporaryFile(dir=scratch) as response:
            request.write("".join(f"{id}\n" for id in ids).encode())
            request.seek(0)
            self.run("cat-file", "--batch", source=request, sink=response)
            response.seek(0)
            for _ in ids:
                size = response.readline().split()[-1]
                yield response.read(int(size) + 1)[:-1] if size.isdigit() else None

    def _environment(self) -> dict[str, str]:
        environment = _inherited_environment()
        # Unlike `-c`, these variables can carry a key that holds an equals sign.
        settings = {**_SETTINGS, **self.settings}
        for number, (key, value) in enumerate(settings.items()):
            environment |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        return {**environment, "GIT_CONFIG_COUNT": str(len(settings)), **_VARIABLES, **self.variables}


@cache
def _version(program: str) -> tuple[int, ...]:
    process = subprocess.run(
        [program, "--version"], env=_inherited_environment(), capture_output=True, timeout=_TIMEOUT
    )
    return tuple(int(number) for number in re.findall(rb"\d+", process.stdout)[:2])


def _inherited_environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.upper().startswith("GIT_")}


def filter_patch(patch: bytes, is_hidden: Callable[[str], bool]) -> str:
    """A patch made with `PATCH_OPTIONS` as text. A patch that is too long is truncated, with a notice."""
    sections = _sections(patch)
    shown = (_HEADING + section for section in sections if not is_hidden(_name(section)))
    text = "".join(section.decode(detect_encoding(section) or "utf-8", errors="replace") for section in shown)
    if len(text) <= MAX_PATCH_LENGTH:
        return text
    truncated = text[: text.rfind("\n", 0, MAX_PATCH_LENGTH) + 1]
    return f"{truncated}[The diff is cut here: {len(text) - len(truncated):,} more characters.]\n"


def private_names(patch: bytes, git: Git, policy: PathPolicy, *, ends_on_disk: bool = False) -> set[str]:
    """The files that are private on either side. Whole files are checked: a hunk may show a key without its label."""
    private: set[str] = set()
    stored: list[tuple[str, str]] = []
    for section in _sections(patch):
        name, ids = _name(section), _BLOB_IDS.search(section)
        if ids is None or policy.hides(name):
            continue
        old, new = (id.decode() if id.strip(b"0") else None for id in ids.groups())
        stored += [(name, id) for id in (old, None if ends_on_disk else new) if id]
        if ends_on_disk and new and _is_private_on_disk(policy, name):
            private.add(name)
    blobs = git.blobs([id for _, id in stored])
    return private | {
        name for (name, _), data in zip(stored, blobs, strict=True) if policy.is_private(name, data or b"")
    }


def _is_private_on_disk(policy: PathPolicy, name: str) -> bool:
    try:
        return policy.is_private(name, read_bytes(policy.root / name, _MAX_CHECKED_BYTES))
    except TooLargeError:
        return True
    except OSError:
        # A link or a submodule, of which a patch shows only the target.
        return policy.is_private_name(name)


def _sections(patch: bytes) -> list[bytes]:
    # No line of content can be taken for a heading, as each begins with a sign or a space.
    return re.split(b"(?m)^" + _HEADING, patch)[1:]


def _name(section: bytes) -> str:
    both = section[: section.index(b"\n")]
    name = both[: len(both) // 2]
    if name.startswith(b'"'):
        name = codecs.decode(name[1:-1], "unicode_escape").encode("latin-1")
    return os.fsdecode(name.removeprefix(b"a/"))


def status(policy: PathPolicy) -> JsonObject:
    """The changed files. A file with staged and unstaged changes is listed twice. A detached head has no branch."""
    git, prefix = open_repository(policy.root)
    report = git.run("status", "--porcelain", "-z", "--untracked-files=all", "--no-renames", _NO_SUBMODULES, "--", ".")
    files = []
    for line in os.fsdecode(report).split("\0")[:-1]:
        name = line[3:].removeprefix(prefix)
        if line[3:].startswith(prefix) and not _is_hidden(policy, name):
            files += [
                {"path": display_name(name), "status": kind, "staged": staged} for kind, staged in _changes(line[:2])
            ]
    head = git.query("symbolic-ref", "--quiet", "HEAD")
    return {"branch": head and display_name(head.removeprefix("refs/heads/")), "clean": not files, "files": files}


def diff(policy: PathPolicy, ref: str | None = None) -> str:
    """How the tracked files, staged or not, differ from a commit: by default, from HEAD."""
    if ref is not None and not (isinstance(ref, str) and ref.isprintable() and ref and not ref.startswith("-")):
        raise InvalidError(f"{quoted(ref)} is not a git ref; give a branch, a tag or a commit")
    git, _ = open_repository(policy.root)
    # Only a commit will do: a tree such as `HEAD:secrets` would show files under names that no pattern hides.
    revision = git.query("rev-parse", "--verify", "--quiet", ref or "HEAD")
    base = revision and git.query("rev-parse", "--verify", "--quiet", f"{revision}^{{commit}}")
    if not base or base.startswith("^"):
        if ref not in (None, "HEAD"):
            raise NotFoundError(f"{quoted(ref)} names no commit; give one branch, tag or commit")
        base = git.run("hash-object", "-t", "tree", "--stdin").decode().strip()
    # `git diff` rewrites the index even with optional locks off. This command never does.
    patch = git.run("diff-index", *PATCH_OPTIONS, _NO_SUBMODULES, "--relative", base, "--", ".")
    private = private_names(patch, git, policy, ends_on_disk=True)
    return filter_patch(patch, lambda name: name in private or _is_hidden(policy, name))


def is_committed(file: Path) -> bool:
    """Whether the last commit of the file's repository has its current content. False without git."""
    try:
        git, _ = open_repository(file.parent)
        committed = git.query("rev-parse", "--verify", "--quiet", f"HEAD:./{file.name}")
        # Unlike a status, this is not misled by `assume-unchanged`. It still converts line ends as git would.
        return committed is not None and committed == git.query("hash-object", "--", file.name)
    except (NotFoundError, UnavailableError):
        return False


def open_repository(folder: Path) -> tuple[Git, str]:
    """Git with the repository's filters turned off, and the path from the repository's root to the workspace."""
    git = Git(folder)
    try:
        output = os.fsdecode(git.run("rev-parse", "--is-inside-work-tree", "--show-prefix"))
    except GitError as error:
        if "not a git repository" not in str(error):
            raise
        output = ""
    inside, _, prefix = output.partition("\n")
    if inside != "true":
        raise NotFoundError("the workspace is not in a git repository; run `git init` to create one")
    keys = os.fsdecode(git.run("config", "--list", "--name-only", "-z")).split("\0")
    filters = {key.rpartition(".")[0] for key in keys if key.startswith("filter.")}
    settings = {f"{name}.{key}": value for name in filters for key, value in _NO_FILTER.items()}
    return Git(folder, settings), prefix.removesuffix("\n")


def _is_hidden(policy: PathPolicy, name: str) -> bool:
    return is_internal(name) or policy.hides(name.removesuffix("/"), name.endswith("/"))


def _changes(code: str) -> Iterator[tuple[str, bool]]:
    if code == "??":
        yield "untracked", False
    elif code in _CONFLICTS:
        yield "conflicted", False
    else:
        yield from (
            (_STATUSES[letter], staged) for letter, staged in zip(code, (True, False), strict=True) if letter != " "
        )
