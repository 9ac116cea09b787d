"""Git's patches, without the files that an agent may not see."""

import codecs
import os
import re
from collections.abc import Callable

from erstwhile.text.decoding import decode_narrow

LONGEST_PATCH = 2_000_000
# With no renames, each file's heading names it twice and names no other file.
PATCH_OPTIONS = ("-p", "--no-renames", "--no-ext-diff", "--no-textconv", "--no-color", "--submodule=short")
_HEADING = b"diff --git "


def visible_part(patch: bytes, is_hidden: Callable[[str], bool]) -> str:
    """A patch made with `PATCH_OPTIONS` as text. One that is too long says so on its last line."""
    # No line of content can be taken for a heading, as each begins with a sign or a space.
    sections = re.split(b"(?m)^" + _HEADING, patch)[1:]
    text = "".join(decode_narrow(_HEADING + section) for section in sections if not is_hidden(_name(section)))
    if len(text) <= LONGEST_PATCH:
        return text
    kept = text[: text.rfind("\n", 0, LONGEST_PATCH) + 1]
    return f"{kept}[The diff is cut here: {len(text) - len(kept):,} more characters.]\n"


def _name(section: bytes) -> str:
    both = section[: section.index(b"\n")]
    name = both[: len(both) // 2]
    if name.startswith(b'"'):
        name = codecs.decode(name[1:-1], "unicode_escape").encode("latin-1")
    return os.fsdecode(name.removeprefix(b"a/"))
