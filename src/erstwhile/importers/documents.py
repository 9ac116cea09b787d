"""Markdown, text, HTML and PDF: one `document` or `decision` a file, replaced when the file changes."""

import re
from datetime import UTC, datetime
from typing import Any

from erstwhile.importers import markup
from erstwhile.importers.decisions import decision_fields
from erstwhile.importers.found import Found, Item, Source, valid_unicode
from erstwhile.importers.stored_files import KEY_PREFIX
from erstwhile.model.transfer import Skipped
from erstwhile.text.decoding import decode
from erstwhile.text.passages import headings

SUFFIXES = frozenset({".md", ".markdown", ".mdx", ".txt", ".text", ".rst", ".adoc"})

_FRONT_MATTER = re.compile(r"---[ \t]*\n(?P<fields>.{0,5000}?)\n---[ \t]*(?:\n|$)", re.DOTALL)
_TITLE = re.compile(r"^title:[ \t]*[\"']?(.+?)[\"']?[ \t]*$", re.MULTILINE | re.IGNORECASE)


def key_of(source: Source) -> str:
    return KEY_PREFIX + source.home


def read(source: Source, format: str) -> Found:
    path, limits, status = source.path, source.limits, source.path.stat()
    # Most of a PDF is pictures and fonts, so it is its text that has to fit.
    if format != "pdf":
        limits.check("document_bytes", status.st_size, f"the file, at {status.st_size:,} bytes,")
    if format == "text":
        title, text = None, decode(path.read_bytes())
    else:
        title, text = markup.from_pdf(path, limits) if format == "pdf" else markup.from_html(path.read_bytes())
    if not (text := text.strip("\n").rstrip()):
        reason = "it has no text; a scan needs OCR first" if format == "pdf" else "the file is empty"
        yield Skipped(place=valid_unicode(source.place), reason=reason, malformed=format == "pdf")
        return
    # Text pasted from a web page has no-break spaces, which are kept but must not hide its structure.
    plain = text.replace("\xa0", " ")
    fields: dict[str, Any] = {
        "type": "document",
        "content": text,
        "source": "file",
        "timestamp": datetime.fromtimestamp(status.st_mtime, UTC),
        "key": key_of(source),
        "metadata": {"title": title or _title(plain) or path.stem, "path": source.shown or path.name},
    }
    if decision := decision_fields(path, plain) if len(text) <= limits.content_bytes // 4 else None:
        fields |= decision | {"metadata": fields["metadata"] | decision["metadata"]}
    yield Item(source.place, fields, identity=("file", text), snapshot=True, file=source)


def _title(text: str) -> str | None:
    if front := _FRONT_MATTER.match(text):
        if named := _TITLE.search(front["fields"]):
            return named[1]
        text = text[front.end() :]
    return next((heading.title for heading in headings(text[:5000])), None)
