"""Markdown, text, HTML and PDF: one `document` or `decision` for each file."""

import logging
import re
import warnings
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from erstwhile.errors import InvalidError, UnavailableError
from erstwhile.importers.base import Item, Items, Source, valid_unicode
from erstwhile.importers.decisions import decision_fields
from erstwhile.importers.stored_files import KEY_PREFIX
from erstwhile.text.decoding import decode
from erstwhile.text.passages import headings
from erstwhile.types.base import Limits
from erstwhile.types.transfer import Skipped

HTML_SUFFIXES = frozenset({".html", ".htm", ".xhtml"})

_NON_TEXT_ELEMENTS = ("script", "style", "template", "noscript", "svg", "nav", "title", "iframe", "select")
# XHTML may write an empty element as `<script/>`, which HTML5 reads as a start tag that hides the rest of the page.
_SELF_CLOSING = re.compile(r"(?i)<(?!br\b)([a-z][\w:-]*+)((?:\s(?:[^<>]*[\s\"'])?)?)/>")
_FORMATTING_ELEMENTS = "b, big, code, em, font, i, nobr, s, small, strike, strong, tt, u"
_CHARSET = re.compile(rb"(?i)<(?:meta|\?xml)[^>]{0,200}(?:charset|encoding)=[\"']?([\w-]+)")
_DETECTED_CHARSETS = re.compile(r"(?i)utf|(?:us-)?ascii|iso-8859-1$|latin-?1$")

_FRONT_MATTER = re.compile(r"---[ \t]*\n(?P<fields>.{0,5000}?)\n---[ \t]*(?:\n|$)", re.DOTALL)
_TITLE = re.compile(r"^title:[ \t]*[\"']?(.+?)[\"']?[ \t]*$", re.MULTILINE | re.IGNORECASE)


def read_html(data: bytes) -> tuple[str | None, str]:
    """The page's title, and its text as Markdown so that the headings divide it into passages."""
    # Imported late, because most imports contain no HTML.
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    # markdownify needs a BeautifulSoup tree, whose builder does not infer omitted end tags.
    html = _well_formed(_decode_html(data))
    with warnings.catch_warnings(action="ignore"):
        page = BeautifulSoup(html, "html.parser")
    title = " ".join(page.title.get_text().split()) if page.title else None
    for element in [*page.find_all(_NON_TEXT_ELEMENTS), *page.select("[hidden]")]:
        element.extract()
    for image in page.find_all("img"):
        image.replace_with(str(image.get("alt") or ""))
    converter = MarkdownConverter(
        heading_style="atx", strip=["a"], escape_underscores=False, escape_asterisks=False, sup_symbol="^"
    )
    try:
        text = converter.convert_soup(page)
    except RecursionError:
        # markdownify is recursive, and unclosed tags can nest very deeply.
        text = page.get_text("\n")
    return title, re.sub(r"\n\s*\n", "\n\n", text).strip()


def _well_formed(html: str) -> str:
    """The page as an HTML5 parser reads it, with every element closed."""
    import turbohtml
    from turbohtml.rewrite import Element, rewrite

    def drop_attributes(element: Element) -> None:
        for name in {name for name, _ in element.attrs} - {"hidden"}:
            element.remove_attribute(name)

    html = _SELF_CLOSING.sub(r"<\1\2></\1>", html)
    # HTML5 reopens unclosed formatting elements in every later paragraph, but at most three that are identical.
    # With distinct attributes there could be hundreds for each paragraph.
    html = rewrite(html, elements=[(_FORMATTING_ELEMENTS, drop_attributes)])
    return turbohtml.parse(html, scripting=True).html


def _decode_html(data: bytes) -> str:
    declared = _CHARSET.search(data[:4096])
    if declared and not _DETECTED_CHARSETS.match(declared[1].decode()):
        # A page that was converted to UTF-8 often still declares its original encoding.
        for encoding in ("utf-8-sig", declared[1].decode()):
            with suppress(LookupError, UnicodeError):
                return data.decode(encoding).replace("\r\n", "\n")
    return decode(data)


def _read_pdf(path: Path, limits: Limits) -> tuple[str | None, str]:
    try:
        import pypdf
    except ImportError:
        raise UnavailableError('reading a PDF needs the pdf extra: in the clone, run pip install ".[pdf]"') from None
    logging.getLogger("pypdf").setLevel(logging.ERROR)
    pages, size = [], 0
    try:
        with path.open("rb") as file:
            reader = pypdf.PdfReader(file)
            title = reader.metadata.title if reader.metadata else None
            for page in reader.pages:
                pages.append(page.extract_text().replace("\0", "").strip())
                if (size := size + len(pages[-1])) > limits.document_bytes:
                    break
    except pypdf.errors.FileNotDecryptedError:
        raise InvalidError("the PDF needs a password; save a copy without one") from None
    # A damaged PDF can raise almost anything from inside the parser.
    except Exception as error:  # noqa: BLE001
        raise InvalidError(f"the PDF can't be read ({error})") from None
    limits.check("document_bytes", size, "its text")
    return str(title).strip() if isinstance(title, str) else None, "\n\n".join(filter(None, pages))


def document_key(source: Source) -> str:
    return KEY_PREFIX + source.origin


def read(source: Source, format: str) -> Items:
    path, limits, status = source.path, source.limits, source.path.stat()
    # A PDF is mostly images and fonts, so the limit applies to its extracted text.
    if format != "pdf":
        limits.check("document_bytes", status.st_size, f"the file, at {status.st_size:,} bytes,")
    if format == "text":
        title, text = None, decode(path.read_bytes())
    else:
        title, text = _read_pdf(path, limits) if format == "pdf" else read_html(path.read_bytes())
    if not (text := text.strip("\n").rstrip()):
        reason = "it has no text; a scan needs OCR first" if format == "pdf" else "the file is empty"
        yield Skipped(place=valid_unicode(source.place), reason=reason, malformed=format == "pdf")
        return
    # Text pasted from a web page has no-break spaces, which are kept but must not hide its structure.
    normalized = text.replace("\xa0", " ")
    fields: dict[str, Any] = {
        "type": "document",
        "content": text,
        "source": "file",
        "timestamp": datetime.fromtimestamp(status.st_mtime, UTC),
        "key": document_key(source),
        "metadata": {"title": title or _title(normalized) or path.stem, "path": source.relative_path or path.name},
    }
    if decision := decision_fields(path, normalized) if len(text) <= limits.content_bytes // 4 else None:
        fields |= decision | {"metadata": fields["metadata"] | decision["metadata"]}
    yield Item(source.place, fields, identity=("file", text), snapshot=True, file=source)


def _title(text: str) -> str | None:
    if front := _FRONT_MATTER.match(text):
        if title := _TITLE.search(front["fields"]):
            return title[1]
        text = text[front.end() :]
    return next((heading.title for heading in headings(text[:5000])), None)
