"""Git's patches, without the files that an agent may not see."""

import codecs
import os
import re
from collections.abc import Callable

from erstwhile.errors import TooLargeError
from erstwhile.folder.bounds import Bounds
from erstwhile.folder.commands import Git
from erstwhile.folder.disk import read_bytes
from erstwhile.text.decoding import decode_narrow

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


def visible_part(patch: bytes, is_hidden: Callable[[str], bool]) -> str:
    """A patch made with `PATCH_OPTIONS` as text. One that is too long says so on its last line."""
    sections = _sections(patch)
    text = "".join(decode_narrow(_HEADING + section) for section in sections if not is_hidden(_name(section)))
    if len(text) <= LONGEST_PATCH:
        return text
    kept = text[: text.rfind("\n", 0, LONGEST_PATCH) + 1]
    return f"{kept}[The diff is cut here: {len(text) - len(kept):,} more characters.]\n"


def private_names(patch: bytes, git: Git, bounds: Bounds, *, ends_on_disk: bool = False) -> set[str]:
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


def _is_private_on_disk(bounds: Bounds, name: str) -> bool:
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
