"""Markdown, text, HTML and PDF: one `document` or `decision` for each file."""

import logging
import re
import warnings
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from erstwhile.errors import InvalidError, UnavailableError
from erstwhile.importers.base import Found, Item, Source, valid_unicode
from erstwhile.importers.stored_files import KEY_PREFIX
from erstwhile.text.dates import find_dates
from erstwhile.text.decoding import decode
from erstwhile.text.passages import headings
from erstwhile.types.base import Limits
from erstwhile.types.transfer import Skipped

HTML_SUFFIXES = frozenset({".html", ".htm", ".xhtml"})

_NOT_TEXT = ("script", "style", "template", "noscript", "svg", "nav", "title", "iframe", "select")
# XHTML may write an empty element as `<script/>`, which HTML5 reads as a start tag that hides the rest of the page.
_SELF_CLOSING = re.compile(r"(?i)<(?!br\b)([a-z][\w:-]*+)((?:\s(?:[^<>]*[\s\"'])?)?)/>")
_FORMATTING_ELEMENTS = "b, big, code, em, font, i, nobr, s, small, strike, strong, tt, u"
_CHARSET = re.compile(rb"(?i)<(?:meta|\?xml)[^>]{0,200}(?:charset|encoding)=[\"']?([\w-]+)")
_READ_ALREADY = re.compile(r"(?i)utf|(?:us-)?ascii|iso-8859-1$|latin-?1$")


def from_html(data: bytes) -> tuple[str | None, str]:
    """The page's title, and its text as Markdown so that the headings divide it into passages."""
    # Imported late, because most imports contain no HTML.
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    # markdownify needs a BeautifulSoup tree, whose builder does not infer omitted end tags.
    html = _well_formed(_html_text(data))
    with warnings.catch_warnings(action="ignore"):
        page = BeautifulSoup(html, "html.parser")
    title = " ".join(page.title.get_text().split()) if page.title else None
    for element in [*page.find_all(_NOT_TEXT), *page.select("[hidden]")]:
        element.extract()
    for image in page.find_all("img"):
        image.replace_with(str(image.get("alt") or ""))
    converter = MarkdownConverter(
        heading_style="atx", strip=["a"], escape_underscores=False, escape_asterisks=False, sup_symbol="^"
    )
    try:
        text = converter.convert_soup(page)
    except RecursionError:
        # Tags that are never closed nest without end.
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


def _html_text(data: bytes) -> str:
    declared = _CHARSET.search(data[:4096])
    if declared and not _READ_ALREADY.match(declared[1].decode()):
        # A page that was saved again as UTF-8 still declares what it once was.
        for encoding in ("utf-8-sig", declared[1].decode()):
            with suppress(LookupError, UnicodeError):
                return data.decode(encoding).replace("\r\n", "\n")
    return decode(data)


def from_pdf(path: Path, limits: Limits) -> tuple[str | None, str]:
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


_DECISION = re.compile(r"(?:the )?decisions?(?: outcome)?|outcome|chosen (?:option|solution)|proposal|resolution")
_BACKGROUND = re.compile(
    r"context.*|problem.*|background|issue|consequences|(?:considered )?(?:options|alternatives).*"
)
_NUMBER = re.compile(r"(?i)(?:adr|dr)?[ _#-]*(\d{1,5})(?![\d-]\d*-\d\d)\b")
_FIELD = r"(?im)^[ \t>*|_-]{0,8}(?:%s)[*_]{0,2}[ \t]{0,8}[:|][*_ \t]{0,8}([^\n|]{1,300})"
# A record that is superseded in part still stands.
_LINKED = r"(?i)(?<!in part )(?<!partly )(?<!partially )\b%s\b[:*_ ]{0,6}([^\n]{1,300})"
_REFERENCE = re.compile(
    r"\[[^\]]*\]\((?:[^)]*/)?(?:adr-?)?(\d{1,5})[^)/]*\)|(?:ADR|adr|#)[ _#-]*(\d{1,5})\b|^\W*(\d{1,5})\b"
)
_STATUS = re.compile(r"(?i)(?:(?:partly|partially) )?super[sc]eded|on hold|[a-z]+")
_TABLE = re.compile(r"(?m)^\|(.+\|.+)\|[ \t]*\n\|[ :|-]+\n\|(.+)\|")
_OPTION = re.compile(r"(?m)^[*-] +(?:\[([^\]\n]+)\]|([^\n]+))")


def record_number(name: str) -> int | None:
    """The number that a file's name or a title starts with."""
    match = _NUMBER.match(name.replace("_", "-"))
    return int(match[1]) if match else None


def decision_fields(path: Path, text: str) -> dict[str, Any] | None:
    """The episode's type, time and metadata, if the text is a decision record."""
    found = headings(text[:200_000])
    ends = [heading.start for heading in found[1:]] + [len(text)]
    sections = {h.title.strip("*_: ").lower(): text[h.end : end].strip() for h, end in zip(found, ends, strict=False)}
    top = _TABLE.sub(_as_fields, text[: min(found[1].start if len(found) > 1 else 3000, 3000)])
    stated = sections.get("status") or _field(top, "status")
    number = record_number(path.stem)
    number = record_number(found[0].title) if number is None and found else number
    numbered = number is not None
    signs = [any(map(_DECISION.fullmatch, sections)), any(map(_BACKGROUND.fullmatch, sections)), stated, numbered]
    # A status and a date-stamped name alone are just as likely a report.
    if not ((signs[0] and sum(map(bool, signs)) >= 3) or "decision outcome" in sections or all(signs[1:])):
        return None
    status = _STATUS.search(stated or "")
    links = f"{top}\n{sections.get('status', '')}\n{sections.get('links', '')}\n{sections.get('context', '')}"
    deciders = _field(top, "deciders|decision-makers|decided by") or ""
    metadata = {
        "decision_id": f"ADR-{number:04}" if numbered else path.stem,
        "status": status and status[0].lower().replace("superceded", "superseded"),
        "supersedes": _references(links, "(?:super[sc]edes|replaces)"),
        "superseded_by": _references(links, r"(?:super[sc]eded|replaced)[ _-]by"),
        "decided_by": [name for part in deciders.split(",") if (name := part.strip(" []\"'"))],
        "alternatives_considered": [
            (link or plain)[:200] for link, plain in _OPTION.findall(sections.get("considered options", ""))
        ],
    }
    fields: dict[str, Any] = {
        "type": "decision",
        "metadata": {name: value for name, value in metadata.items() if value},
    }
    dates = find_dates(_field(top, "date") or sections.get("date", "")[:100] or path.stem[:10], datetime.now(UTC))
    if dates and dates[0].has_year and not dates[0].relative:
        fields["timestamp"] = dates[0].first
    return fields


def _as_fields(table: re.Match[str]) -> str:
    """A table with the fields' names across its head, as a line for each."""
    names, values = (row.split("|") for row in table.groups())
    is_across = "status" in table[1].lower() and (len(names) > 2 or "date" in table[1].lower())
    return (
        "\n".join(f"{name.strip()}: {value}" for name, value in zip(names, values, strict=False))
        if is_across
        else table[0]
    )


def _field(text: str, names: str) -> str | None:
    match = re.search(_FIELD % names, text)
    return match[1].strip() if match else None


def _references(text: str, phrase: str) -> list[str]:
    numbers = ("".join(groups) for line in re.findall(_LINKED % phrase, text) for groups in _REFERENCE.findall(line))
    return list(dict.fromkeys(f"ADR-{int(number):04}" for number in numbers))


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
        title, text = from_pdf(path, limits) if format == "pdf" else from_html(path.read_bytes())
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
