"""Markdown and text files: one `document` or `decision` a file, replaced when the file changes."""

import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from erstwhile.importers.decisions import decision_fields
from erstwhile.importers.found import Found, Item
from erstwhile.model.transfer import Skipped
from erstwhile.model.validation import Limits
from erstwhile.text.decoding import decode
from erstwhile.text.passages import headings

SUFFIXES = frozenset({".md", ".markdown", ".mdx", ".txt", ".text", ".rst", ".adoc"})

_FRONT_MATTER = re.compile(r"---[ \t]*\n(?P<fields>.{0,5000}?)\n---[ \t]*(?:\n|$)", re.DOTALL)
_TITLE = re.compile(r"^title:[ \t]*[\"']?(.+?)[\"']?[ \t]*$", re.MULTILINE | re.IGNORECASE)


def read(path: Path, limits: Limits, shown: str | None = None) -> Found:
    """`shown` is the file's path from the folder that the user named."""
    status = path.stat()
    limits.check("document_bytes", status.st_size, f"the file, at {status.st_size:,} bytes,")
    text = decode(path.read_bytes()).strip("\n").rstrip()
    if not text:
        yield Skipped(place=str(path), reason="the file is empty", malformed=False)
        return
    # Text pasted from a web page has no-break spaces, which are kept but must not hide its structure.
    plain = text.replace("\xa0", " ")
    fields: dict[str, Any] = {
        "type": "document",
        "content": text,
        "source": "file",
        "timestamp": datetime.fromtimestamp(status.st_mtime, UTC),
        "key": f"file:{path.resolve()}",
        "metadata": {"title": _title(plain) or path.stem, "path": shown or path.name},
    }
    if decision := decision_fields(path, plain) if len(text) <= limits.content_bytes // 4 else None:
        fields |= decision | {"metadata": fields["metadata"] | decision["metadata"]}
    yield Item(str(path), fields, identity=("file", text), snapshot=True)


def _title(text: str) -> str | None:
    if front := _FRONT_MATTER.match(text):
        if named := _TITLE.search(front["fields"]):
            return named[1]
        text = text[front.end() :]
    return next((heading.title for heading in headings(text[:5000])), None)
