"""Undoing the layout of a document, so that each line is a sentence or more."""

import re

_SOFT_WRAP = re.compile(r"(?<=[^\n]{50})(?<![.:!?|])\n(?=[A-Za-z(])")
_INTRODUCED = re.compile(r":[ \t]*\n\s{0,8}((?:[ \t]{0,4}(?:\||[-*+] )[^\n]{0,80}(?:\n|\Z)){1,8})")


def unwrapped(text: str) -> str:
    """Joins wrapped lines, and puts a short list or table on the line that introduces it."""
    return _INTRODUCED.sub(_on_one_line, _SOFT_WRAP.sub(" ", text))


def _on_one_line(listing: re.Match[str]) -> str:
    rows = (row.strip(" \t|*+.-").replace("|", " ") for row in listing[1].splitlines())
    return ": " + "; ".join(" ".join(row.split()) for row in rows if any(map(str.isalnum, row))) + "\n"
