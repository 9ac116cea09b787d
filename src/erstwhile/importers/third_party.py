"""Recognising the vendored and generated files in a project, which its team did not write."""

import os
import re
import unicodedata
from contextlib import suppress
from itertools import islice
from pathlib import Path

from erstwhile.errors import UnavailableError
from erstwhile.filesystem.git import Git
from erstwhile.filesystem.ignore_rules import repository_root

VENDORED = "vendored; name it to import it"
GENERATED = "generated; name it to import it"

_VENDOR_FOLDER = re.compile(r"_?vendor(?:ed)?|(?:third|3rd)[_-]?party|ThirdParty|Pods|Carthage")
# These are also ordinary names, so they count only in a repository and when they hold packages.
_MAYBE_VENDOR_FOLDER = re.compile(r"extern(?:al)?|_?deps|vendors")
_GENERATED_FOLDERS = frozenset({"_build", "_site", "dist", "htmlcov", "generated", "_generated", "__generated__"})
_DOCS_FOLDERS = frozenset({"doc", "docs", "documentation", "notes", "wiki", "handbook"})
_LICENCE = re.compile(r"(?i)licen[cs]e|copying")
_PACKAGE_FILE = re.compile(r"(?i)licen[cs]e|copying|readme|changelog|package\.json|go\.mod")
_MAX_FOLDERS_SEARCHED = 50

_HEADER_CHARACTERS = 2000
_HEADER_LINES = 8
_COMMENT = re.compile(r"(?s)<!--.{0,500}?-->|\{/\*.{0,500}?\*/\}|(?m:^(?:\[//\]:|\.\. |// )[^\n]*)")
_MARKER = re.compile(
    r"(?i)@generated\b|\b(?:auto-?|automatically )generated\b|\bgenerated automatically\b"
    r"|^\W*(?:(?:this )?(?:file|page|document|code) (?:is |was |has been )?)?generated (?:by|from|with|file)\b"
)
_DO_NOT_EDIT = re.compile(r"(?i)\b(?:do not|don't) (?:manually )?(?:edit|modify)\b")
# A page with a generated table of contents, or other part, is otherwise written by hand.
_PART = re.compile(r"(?i)\b(?:toc|table|section|start|begin|end|below|rest|following|list)\b")
_GENERATOR = re.compile(
    r"(?i)<meta[^<>]{0,100}generator[^<>]{0,100}(?:sphinx|docutils|doxygen|mkdocs|pdoc|rustdoc|javadoc|docusaurus|jekyll|hugo)"
)


def folder_reason(path: Path) -> str | None:
    """Why a folder is left out, if it is. In someone's notes, `vendor` may hold notes about suppliers."""
    is_vendor_name = _VENDOR_FOLDER.fullmatch(path.name)
    if not (is_vendor_name or path.name in _GENERATED_FOLDERS or _MAYBE_VENDOR_FOLDER.fullmatch(path.name)):
        return None
    root = repository_root(path.parent)
    if path.name in _GENERATED_FOLDERS:
        return GENERATED if root else None
    is_among_code = root is not None and not _is_documentation(path.relative_to(root))
    if is_vendor_name:
        return VENDORED if is_among_code or _holds_packages(path, _PACKAGE_FILE) else None
    return VENDORED if is_among_code and _holds_packages(path, _LICENCE) else None


def _is_documentation(path: Path) -> bool:
    return not _DOCS_FOLDERS.isdisjoint(part.lower() for part in path.parts[:-1])


def _holds_packages(folder: Path, marker: re.Pattern[str]) -> bool:
    subfolders = islice(os.walk(folder), 1, _MAX_FOLDERS_SEARCHED)
    return any(marker.match(name) for _, _, names in subfolders for name in names)


def marked_files(folder: Path) -> dict[str, str]:
    """The reason for each file below a folder that `.gitattributes` marks as vendored or generated."""
    root = repository_root(folder)
    if root is None:
        return {}

    def listed(*pathspecs: str) -> list[str]:
        output = Git(folder).run("ls-files", "-z", "--", *pathspecs)
        return unicodedata.normalize("NFC", os.fsdecode(output)).split("\0")[:-1]

    with suppress(UnavailableError):
        marked = {
            name: reason
            for attribute, reason in (("linguist-vendored", VENDORED), ("linguist-generated", GENERATED))
            for name in listed(f":(attr:{attribute})", f":(attr:{attribute}=true)")
            # Projects often mark their own documentation as vendored, to keep it out of their language statistics.
            if reason == GENERATED or not _is_documentation(folder.relative_to(root) / name)
        }
        # If the whole folder is marked, the user has named what is vendored or generated.
        return marked if marked and len(marked) < len(listed()) else {}
    return {}


def is_generated(text: str) -> bool:
    """Whether the top of a file says that a program wrote it."""
    if _GENERATOR.search(text[:_HEADER_CHARACTERS]):
        return True
    lines = [line for line in text[:_HEADER_CHARACTERS].split("\n") if line.strip()][:_HEADER_LINES]
    comments = _COMMENT.findall("\n".join(lines))
    is_declared = any(
        _MARKER.search(comment) or (_DO_NOT_EDIT.search(comment) and "generat" in comment.lower())
        for comment in comments
        if not _PART.search(comment)
    )
    # Outside a comment, a line may only be about generated files.
    notices = (line for line in lines[:3] if re.match(r"(?i)\W*(?:this|code|auto|generated|do not|warning|note)", line))
    return is_declared or any(_MARKER.search(line) and _DO_NOT_EDIT.search(line) for line in notices)
