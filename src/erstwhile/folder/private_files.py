"""Recognises files that hold credentials, by name and by content."""

import re
from functools import cache
from importlib.resources import files

from erstwhile.folder.patterns import Patterns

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
    return _patterns().cover(name, is_folder)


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
def _patterns() -> Patterns:
    lines = files("erstwhile.folder").joinpath("private_files.txt").read_text(encoding="utf-8").splitlines()
    return Patterns(lines, any_case=True)
