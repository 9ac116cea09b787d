"""Which paths an agent may read and write, and which files hold credentials."""

import os
import re
import stat
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from pathlib import Path

from erstwhile.errors import InvalidError, NotFoundError, quoted
from erstwhile.filesystem.disk import STATE_FOLDER, stat_or_none, translate_errors
from erstwhile.filesystem.ignore_rules import Patterns

_BASE64 = rb"[A-Za-z0-9+/]"
# Each form needs key material as well as a label, so that code and documents which only mention keys stay readable.
# The first item is a literal that rules most files out far faster than the pattern can.
_KEY_FORMS = [
    (marker, re.compile(pattern, re.DOTALL))
    for marker, pattern in [
        # PEM, OpenSSH, PGP and SSH2. Headers, escaped line ends or quotes may come before the material.
        (b"PRIVATE KEY", rb"BEGIN [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)? ?----(?:(?!END ).){0,400}?%s{40}" % _BASE64),
        (b"Private-Lines:", rb"Private-Lines: \d+.{1,8}?%s{40}" % _BASE64),
        (b"OpenVPN Static key", rb"BEGIN OpenVPN Static key V1-----.{1,8}?[0-9a-f]{32}"),
        (b"AGE-SECRET-KEY-1", rb"AGE-SECRET-KEY-1[0-9A-Z]{58}"),
        # WireGuard
        (b"PrivateKey", rb"PrivateKey ?= ?%s{43}=" % _BASE64),
        # JSON Web Key, and .NET's XML
        (b'"kty"', rb'"d"\s{0,8}:\s{0,8}"[\w-]{40}'),
        (b"<RSAKeyValue>", rb"<D>%s{40}" % _BASE64),
        # PEM in base64, as in Kubernetes' files: "-----BEGIN", then "PRIVATE KEY" in each of its three alignments.
        (b"LS0tLS1CRUdJTi", rb"LS0tLS1CRUdJTi%s{0,20}(?:UFJJVkFURSBLRV|BSSVZBVEUgS0VZ|QUklWQVRFIEtFW)" % _BASE64),
    ]
]
_PUBLIC_PART = re.compile(
    rb"-----BEGIN ([A-Z0-9 ]{0,20}(?:CERTIFICATE(?: REQUEST)?|PUBLIC KEY(?: BLOCK)?|CRL|PARAMETERS))-----"
    rb"(?:[^-]|-(?!----))*+-----END \1-----"
    rb"|^(?:ssh|ecdsa|sk)-[\w@.-]+ AAAA.*",
    re.MULTILINE,
)
_OTHER_BLOCK = re.compile(rb"----- ?BEGIN|Private-Key:")


def has_private_name(name: str, is_folder: bool = False) -> bool:
    """Whether a relative POSIX path, or a folder above it, is one that usually holds credentials."""
    return _private_patterns().covers(name, is_folder)


def holds_private_key(data: bytes) -> bool:
    # Without its zero bytes, ASCII text in UTF-16 or UTF-32 reads like any other.
    narrow = data.replace(b"\0", b"")
    return any(marker in narrow and pattern.search(narrow) for marker, pattern in _KEY_FORMS)


def is_private(name: str, data: bytes) -> bool:
    """Whether a file holds a private key, or has a private name and is more than certificates and public keys."""
    return holds_private_key(data) or (has_private_name(name) and not _is_public(name, data))


def _is_public(name: str, data: bytes) -> bool:
    rest, count = _PUBLIC_PART.subn(b"", data)
    if name.lower().endswith(".pem"):
        # OpenSSL and bundles of certificates describe each block in free text. Elsewhere such text may be a password.
        return count > 0 and not _OTHER_BLOCK.search(rest)
    return count > 0 and not rest.strip()


@cache
def _private_patterns() -> Patterns:
    lines = files("erstwhile.filesystem").joinpath("private_files.txt").read_text(encoding="utf-8").splitlines()
    return Patterns(lines, ignore_case=True)


class Denial(Exception):
    """A guardrail denied a call. `rule` is `outside_workspace` or `protected_path`."""

    def __init__(self, reason: str, rule: str) -> None:
        super().__init__(reason)
        self.reason = reason
        self.rule = rule

    def reply(self) -> dict[str, str]:
        """This denial as the result of a call."""
        return {"status": "denied", "reason": self.reason, "rule": self.rule}


class PathPolicy:
    """A root folder, with patterns for what can't be written (`protected`) or even read (`unreadable`).

    Private files can't be read or written unless `exposed` matches them. A policy never allows more than its `parent`.

    A path is what a caller gives. A name is a path in its normal form: relative, POSIX, and empty for the root.
    """

    def __init__(
        self,
        root: Path,
        protected: Sequence[str] = (),
        unreadable: Sequence[str] = (),
        exposed: Sequence[str] = (),
        parent: "PathPolicy | None" = None,
    ) -> None:
        self.root = Path(os.path.realpath(root))
        if not self.root.is_dir():
            raise NotFoundError(f"the workspace {quoted(root, 200)} is not a folder")
        self._root_as_given = Path(os.path.normpath(Path(root).absolute()))
        self._protected = Patterns(protected, ignore_case=True)
        # The `.erstwhile` folder holds saved copies of files, whatever their names were.
        self._unreadable = Patterns([*unreadable, STATE_FOLDER], ignore_case=True)
        self._exposed = Patterns(exposed, ignore_case=True)
        self._lineage: list[PathPolicy] = [self, *(parent._lineage if parent else ())]

    def for_reading(self, path: str | Path) -> Path:
        """The resolved path, whether or not it exists. Content read from it must pass `check_content`."""
        real = self._resolve(path)
        with translate_errors(path):
            status = stat_or_none(real)
        is_folder = status is not None and stat.S_ISDIR(status.st_mode)
        if any(self.hides(name, is_folder) for name in self._names(path, real)):
            raise Denial(f"{quoted(path)} is protected from reading and writing", "protected_path")
        if status and not is_folder and not stat.S_ISREG(status.st_mode):
            raise InvalidError(f"{quoted(path)} is not a regular file")
        return real

    def for_writing(self, path: str | Path) -> Path:
        """The resolved path, whether or not it exists. Content that is replaced must pass `check_content`."""
        real = self.for_reading(path)
        names = self._names(path, real)
        if any(self.is_private_name(name) for name in names):
            raise private_file_denial(path)
        if any(self.protects(name, real.is_dir()) for name in names):
            raise Denial(f"{quoted(path)} is protected from writing", "protected_path")
        if real.is_dir() or str(path).endswith("/"):
            raise InvalidError(f"{quoted(path)} names a folder, not a file")
        return real

    def check_content(self, path: str | Path, real: Path, data: bytes) -> None:
        if any(self.is_private(name, data) for name in self._names(path, real)):
            raise private_file_denial(path)

    def name_of(self, path: str | Path) -> str:
        """The normal form of a path, without resolving links unless the path is written outside the root."""
        name = self._lexical_name(path)
        return self.name_of(self._resolve(path)) if name is None else name

    def hides(self, name: str, is_folder: bool = False) -> bool:
        return any(policy._unreadable.covers(name, is_folder) for policy in self._lineage)

    def protects(self, name: str, is_folder: bool = False) -> bool:
        return (
            is_internal(name)
            or any(policy._protected.covers(name, is_folder) for policy in self._lineage)
            or self.hides(name, is_folder)
            or self.is_private_name(name, is_folder)
        )

    def is_private_name(self, name: str, is_folder: bool = False) -> bool:
        return has_private_name(name, is_folder) and not self.exposes(name, is_folder)

    def is_private(self, name: str, data: bytes) -> bool:
        return is_private(name, data) and not self.exposes(name)

    def exposes(self, name: str, is_folder: bool = False) -> bool:
        return all(policy._exposed.covers(name, is_folder) for policy in self._lineage)

    def _names(self, path: str | Path, real: Path) -> set[str]:
        return {self.name_of(path), self.name_of(real)}

    def _lexical_name(self, path: str | Path) -> str | None:
        absolute = Path(os.path.normpath(self.root / _check_path(path)))
        for root in (self.root, self._root_as_given):
            if absolute.is_relative_to(root):
                return "/".join(absolute.relative_to(root).parts)
        return None

    def _resolve(self, path: str | Path) -> Path:
        real = Path(os.path.realpath(self.root / _check_path(path)))
        # At a loop, realpath gives up and leaves the links after it unresolved.
        if Path(os.path.realpath(real)) != real:
            raise InvalidError(f"{quoted(path)} leads through a loop of links")
        if not real.is_relative_to(self.root):
            raise Denial(f"{quoted(path)} leads outside the workspace", "outside_workspace")
        return real


def private_file_denial(path: str | Path) -> Denial:
    return Denial(
        f"{quoted(path)} may hold credentials or a private key, so it can't be read or written unless "
        "guardrails.exposed_paths names it in the agent.yaml of this agent and of each of its parents",
        "protected_path",
    )


def is_internal(name: str) -> bool:
    """Whether the name is in a `.git` or `.erstwhile` folder, at any depth."""
    # Windows drops dots and spaces from the end of a name.
    return any(part.rstrip(". ") in (".git", STATE_FOLDER) for part in name.casefold().split("/"))


def _check_path(path: object) -> str | Path:
    if not isinstance(path, str | Path) or path == "":
        raise InvalidError("a path must be a string that is not empty")
    try:
        if b"\0" not in os.fsencode(path):
            return path
    except UnicodeEncodeError:
        pass
    raise InvalidError(f"{quoted(path)} holds a character that no path can")
