"""Choosing the files of a folder that are worth importing."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from erstwhile.errors import UnavailableError
from erstwhile.filesystem.git import Git
from erstwhile.filesystem.ignore_rules import IgnoreRules, Patterns, repository_root
from erstwhile.filesystem.permissions import has_private_name, holds_private_key
from erstwhile.importers import third_party
from erstwhile.importers.base import Source
from erstwhile.text.terms import STOP_WORDS

# Takes an entry's path from the folder, and whether it is a folder itself.
IsIgnored = Callable[[str, bool], bool]

# These locate the user's git configuration, which names the global excludes file.
_GIT_CONFIG_VARIABLES = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM")

IGNORED = "ignored by git"
EXCLUDED = "matched by --exclude"

_INSTALLED_NAMES = frozenset({"node_modules", "bower_components", "__pycache__", "site-packages", "dist-packages"})
_INSTALLED_SUFFIXES = (".egg-info", ".dist-info")
# These mark a virtual environment, a conda environment, a cache and a CMake build, whatever the folder is called.
_INSTALLED_MARKERS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", "CMakeCache.txt")

_SAMPLE_LENGTH = 1 << 16
_MIN_LINE_SHARE = 0.8

# Armour, base64 and headers: the lines that a key file is made of.
_KEY_LINE = re.compile(r"-{4,5} ?(?:BEGIN|END) .*|[\w-]+: .*|\S{16,}|\S+=")
_VARIABLE = re.compile(r"(?:export |set |\$env:)?(?:[A-Za-z_][\w.]*=(?!=)|[A-Z][A-Z0-9_]+ ?= ).*|\[[\w .-]+\]")
_ENV_FILE_NAME = re.compile(r"(?i)(?<![a-z])(?:dot)?env(?![a-z])")

_TOOL_FILE_NAMES = frozenset({"cmakelists.txt", "robots.txt", "conanfile.txt", "meson_options.txt", "runtime.txt"})
_PACKAGE = r"[A-Za-z][\w.-]*(?:\[[\w,. -]+\])?"
_PINNED = re.compile(rf"{_PACKAGE} ?(?:(?:[=~!<>]=|[<>]) ?\d|@ ?\w+[+:]|; ?\w+_).*|-(?:[rcei] |-[a-z]).*|git\+\w+:.*")
_UNPINNED = re.compile(rf"{_PACKAGE}(?:\s+#.*)?")
_REQUIREMENTS_FILE_NAME = re.compile(r"(?i)requirements|constraints")
_TEST_FOLDERS = frozenset({"test", "tests", "__tests__", "testdata", "fixtures"})
_TEMPLATE = re.compile(r"\.(?:py|js|ts|sh|json|ya?ml|toml|xml|html)\.txt$")
_SENTENCE_END = re.compile(r"[^\W\d_]{2}[)\"'”’`*]{0,2}[.!?](?:\s|$)|[。！？।؟]")
_MIN_WORDS, _MIN_LINES = 30, 10
_MAX_WORDS_PER_SENTENCE = 80


def _ignore_rules(folder: Path) -> IsIgnored:
    """The ignore rules for a folder's contents. A folder that the user names is read even if git ignores it."""
    root = repository_root(folder)
    if root is None:
        return _local_rules(folder)
    try:
        if folder != root and _is_wholly_ignored(folder):
            return _local_rules(folder)
        # With --directory, git names an ignored folder without entering it. It never names a tracked file.
        ignored = {name.removesuffix("/") for name in _list_files(folder, "--ignored", "--directory")}
    except UnavailableError:
        return _rules_without_git(folder)
    if "." in ignored:
        return lambda name, is_folder: True
    return lambda name, is_folder: _nfc(name) in ignored


def _local_rules(folder: Path) -> IsIgnored:
    """Only the rules of the ignore files inside the folder, at any depth."""
    return IgnoreRules("", {}, folder).match


def _git(folder: Path) -> Git:
    return Git(folder, variables={name: os.environ[name] for name in _GIT_CONFIG_VARIABLES if name in os.environ})


def _list_files(folder: Path, *options: str) -> list[str]:
    listing = _git(folder).run("ls-files", "-z", "--others", "--exclude-standard", *options)
    return _nfc(os.fsdecode(listing)).split("\0")[:-1]


def _nfc(name: str) -> str:
    # On macOS, git and the file system use different Unicode normal forms.
    return unicodedata.normalize("NFC", name)


def _is_wholly_ignored(folder: Path) -> bool:
    def matches(name: str) -> bool:
        return _git(folder.parent).query("check-ignore", "--no-index", "--", f"./{name}") is not None

    if matches(folder.name):
        return True
    # `drafts/*` with `!drafts/.gitkeep` is the usual way to ignore a folder and still have it in a clone.
    return matches(f"{folder.name}/any-name") and all(name.startswith(".") for name in _list_files(folder, "--cached"))


def _rules_without_git(folder: Path) -> IsIgnored:
    """For when git is missing or rejects the repository. The index is not read, so a tracked file can be ignored."""
    local = IgnoreRules.for_folder(folder)
    path = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config", "git", "ignore")
    with suppress(UnavailableError):
        path = Path(_git(folder).query("config", "--path", "core.excludesFile") or path)
    lines: list[str] = []
    with suppress(OSError, RuntimeError):
        lines = path.expanduser().read_text("utf-8-sig", errors="surrogateescape").splitlines()
    global_rules = Patterns(lines, lenient=True)
    return lambda name, is_folder: (
        local.match(name, is_folder) or bool(global_rules.match(local.prefix + name, is_folder))
    )


class Entry(NamedTuple):
    """A file to read, or a file or folder that is left out. `name` is its POSIX path from the root."""

    name: str
    skip_reason: str | None = None
    unreadable: bool = False


class _Folder(NamedTuple):
    # Paths from the root, each empty or ending in a slash: this folder, and the folder where the rules start.
    prefix: str
    rules_prefix: str
    is_ignored: IsIgnored


def entries(root: Path, exclude: Patterns, is_unpacked: bool) -> Iterator[Entry]:
    """A folder that is left out is one entry, and is not entered. `root` is a resolved path."""
    # An unpacked archive does not belong to a repository that contains the temporary folder.
    pending = [_Folder("", "", _local_rules(root) if is_unpacked else _ignore_rules(root))]
    marked = {} if is_unpacked else third_party.marked_files(root)
    files: set[Path] = set()
    links: list[str] = []
    while pending:
        folder = pending.pop()
        try:
            with os.scandir(root / folder.prefix) as listing:
                children = sorted(
                    (child.name, child.is_symlink(), child.is_dir(follow_symlinks=False))
                    for child in listing
                    if not child.name.startswith(".")
                )
        except OSError as error:
            yield Entry(folder.prefix, error.strerror or str(error), unreadable=True)
            continue
        subfolders = []
        for base_name, is_link, is_folder in children:
            name = folder.prefix + base_name
            path = root / name
            if reason := _reason_to_skip(path, name, is_folder, folder, exclude) or marked.get(_nfc(name)):
                yield Entry(name + "/" * is_folder, reason)
            elif is_link:
                links.append(name)
            elif not is_folder:
                files.add(path)
                yield Entry(name)
            elif os.path.lexists(path / ".git"):
                subfolders.append(_Folder(f"{name}/", f"{name}/", _ignore_rules(path)))
            else:
                subfolders.append(folder._replace(prefix=f"{name}/"))
        pending += reversed(subfolders)
    # Links come last, because one may be read only if its target was.
    for name in links:
        target = Path(os.path.realpath(root / name))
        if not target.is_relative_to(root):
            yield Entry(name, "a link to outside the folder")
        else:
            yield Entry(name, None if target in files else "a link to a folder, or to a file that is left out")


def _reason_to_skip(path: Path, name: str, is_folder: bool, parent: _Folder, exclude: Patterns) -> str | None:
    if exclude.match(name, is_folder):
        return EXCLUDED
    if parent.is_ignored(name.removeprefix(parent.rules_prefix), is_folder):
        return IGNORED
    is_installed = is_folder and (
        path.name in _INSTALLED_NAMES
        or path.name.endswith(_INSTALLED_SUFFIXES)
        or any(os.path.lexists(path / marker) for marker in _INSTALLED_MARKERS)
    )
    if is_installed:
        return "installed packages or build output"
    return third_party.folder_reason(path) if is_folder else None


def read_sample(source: Source) -> str | None:
    """The start of a file's text, or None for binary data."""
    try:
        return source.text(_SAMPLE_LENGTH)
    except ValueError:
        return None


def is_credentials(path: Path, text: str) -> bool:
    """Whether a text is a private key or a list of variables. Prose that quotes either is masked instead."""
    is_txt = path.suffix.lower() == ".txt"
    if is_txt and has_private_name(path.stem):
        return True
    lines = _significant_lines(text)
    if holds_private_key(text.encode(errors="replace")):
        # A key that is saved as plain text often has a line that says what it is for.
        return sum(not _KEY_LINE.fullmatch(line) for line in lines) <= is_txt
    may_be_variables = _ENV_FILE_NAME.search(path.name) or (is_txt and len(lines) > 1)
    return bool(may_be_variables) and "=" in text and _mostly(lines, _VARIABLE.fullmatch)


def is_tool_input(path: Path, text: str) -> bool:
    """Whether a `.txt` file is a list of dependencies or a build tool's settings."""
    lines = _significant_lines(text)
    # Bare names could as well be a shopping list, unless the path or a version says that they are packages.
    lists_packages = _REQUIREMENTS_FILE_NAME.search(f"{path.parent.name}/{path.name}") or any(
        map(_PINNED.fullmatch, lines)
    )
    return path.name.lower() in _TOOL_FILE_NAMES or bool(
        lists_packages and _mostly(lines, lambda line: _PINNED.fullmatch(line) or _UNPINNED.fullmatch(line))
    )


def is_project_data(path: Path, text: str) -> bool:
    """Whether a repository's `.txt` file is a fixture, a template or a word list. `path` starts at the named folder."""
    is_fixture = not _TEST_FOLDERS.isdisjoint(path.parts[1:]) and not path.name.lower().startswith("readme")
    return is_fixture or bool(_TEMPLATE.search(path.name)) or not _is_prose(text)


def _is_prose(text: str) -> bool:
    """Whether a text has sentences, or the mix of function words and other words that unpunctuated notes have."""
    lines = _significant_lines(text)
    words = " ".join(lines).lower().split()
    if len(words) < _MIN_WORDS and len(lines) < _MIN_LINES:
        return True
    if len(_SENTENCE_END.findall("\n".join(lines))) * _MAX_WORDS_PER_SENTENCE >= len(words):
        return True
    return len(words) >= 3 * len(lines) and 0.15 <= sum(word in STOP_WORDS for word in words) / len(words) <= 0.6


def _significant_lines(text: str) -> list[str]:
    return [line for line in map(str.strip, text.split("\n")) if line and not line.startswith("#")]


def _mostly(lines: Sequence[str], matches: Callable[[str], object]) -> bool:
    return bool(lines) and sum(bool(matches(line)) for line in lines) >= _MIN_LINE_SHARE * len(lines)
