"""Markdown, text, HTML and PDF: one `document` or `decision` for each file."""

import logging
import re
import warnings
from datetime import UTC, datetime
from pathlib import Path

from erstwhile.errors import InvalidError, UnavailableError
from erstwhile.importers.base import Item, Items, Source, non_empty, valid_unicode
from erstwhile.importers.decisions import is_template_or_fixture, people, read_decision
from erstwhile.importers.document_dates import date_in_name, stated_time
from erstwhile.importers.embedded_files import without_embedded_files
from erstwhile.importers.front_matter import FrontMatter, split_front_matter
from erstwhile.importers.provenance import GitHistories, provenance
from erstwhile.importers.stored_files import KEY_PREFIX, archive_root, container
from erstwhile.importers.wiki_links import NOTE_SUFFIXES, linked_names
from erstwhile.text.decoding import NOT_TEXT
from erstwhile.text.passages import headings
from erstwhile.text.private import PLACEHOLDER, without_private
from erstwhile.types.base import MAX_NAME_LENGTH, Limits
from erstwhile.types.transfer import Skipped

_NON_TEXT_ELEMENTS = ("script", "style", "template", "noscript", "svg", "nav", "title", "iframe", "select")
# XHTML may write an empty element as `<script/>`, which HTML5 reads as a start tag that hides the rest of the page.
_SELF_CLOSING = re.compile(r"(?i)<(?!br\b)([a-z][\w:-]*+)((?:\s(?:[^<>]*[\s\"'])?)?)/>")
_FORMATTING_ELEMENTS = "b, big, code, em, font, i, nobr, s, small, strike, strong, tt, u"

# Front matter that dates a document if neither its `date` nor its name does.
_OTHER_DATES = ("updated", "last updated", "modified", "lastmod", "last modified at", "published", "created")


def read_html(html: str) -> tuple[str | None, str]:
    """The page's title, and its text as Markdown so that the headings divide it into passages."""
    # Imported late, because most imports contain no HTML.
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    # markdownify needs a BeautifulSoup tree, whose builder does not infer omitted end tags.
    html = _well_formed(html)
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
    try:
        import turbohtml
        from turbohtml.rewrite import Element, rewrite
    except ImportError:
        # It has no wheel for Intel Macs. There, an element whose end tag is omitted extends to the end of its parent.
        return html

    def drop_attributes(element: Element) -> None:
        for name in {name for name, _ in element.attrs} - {"hidden"}:
            element.remove_attribute(name)

    html = _SELF_CLOSING.sub(r"<\1\2></\1>", html)
    # HTML5 reopens unclosed formatting elements in every later paragraph, but at most three that are identical.
    # With distinct attributes there could be hundreds for each paragraph.
    html = rewrite(html, elements=[(_FORMATTING_ELEMENTS, drop_attributes)])
    return turbohtml.parse(html, scripting=True).html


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


def check_size(source: Source) -> None:
    size = source.path.stat().st_size
    source.limits.check("document_bytes", size, f"the file, at {size:,} bytes,")


def read(source: Source, format: str) -> Items:
    path, limits, status = source.path, source.limits, source.path.stat()
    if format == "text":
        title, text = None, source.text()
    else:
        title, text = _read_pdf(path, limits) if format == "pdf" else read_html(source.text())
    if text.startswith("\0"):
        raise InvalidError(f"this is {NOT_TEXT}")
    if not (text := text.strip("\n").rstrip()):
        reason = "it has no text; a scan needs OCR first" if format == "pdf" else "the file is empty"
        yield Skipped(place=valid_unicode(source.place), reason=reason, malformed=format == "pdf")
        return
    yield _item(source, title, text, datetime.fromtimestamp(status.st_mtime, UTC))


def _item(source: Source, title: str | None, text: str, modified: datetime) -> Item:
    path, histories = Path(source.origin), source.histories or GitHistories(source.notices)
    # This comes first, because the title, the people and the links are taken from the text.
    if text != (text := without_private(text)):
        source.notify(f"its <private> text was replaced by {PLACEHOLDER}")
    # A version that was stored with its pictures is replaced by this one, and stays out if it was forgotten.
    with_pictures, text = text, without_embedded_files(text)
    # Text pasted from a web page has no-break spaces, which are kept but must not hide its structure.
    normalized = text.replace("\xa0", " ")
    front, body = split_front_matter(normalized)
    title = title or front.first("title") or next((heading.title for heading in headings(body[:5000])), None)
    decision = read_decision(source.path, front, body) if len(text) <= source.limits.content_bytes // 4 else None
    if decision and is_template_or_fixture(_path_in_project(source), title or "", normalized):
        # Its status, date and people are examples too.
        decision, front = None, FrontMatter()
    dates = [front.first("date"), decision.date if decision else None, date_in_name(path), front.first(*_OTHER_DATES)]
    authors = people(front.values("author", "authors")) or (decision.authors if decision else [])
    history = ([], False) if archive_root(path) else histories.commits(path)
    time = stated_time(dates, source, history[0], histories.date_orders)
    written = provenance(time, authors, history, modified, is_decision=decision is not None)
    metadata = {
        "title": title or source.path.stem,
        "path": source.relative_path or source.path.name,
        **(decision.metadata if decision else {"status": front.first("status")}),
        **written.metadata,
        "links": linked_names(normalized) if path.suffix.lower() in NOTE_SUFFIXES else None,
        "aliases": front.values("aliases", "alias"),
    }
    fields = non_empty(
        type="decision" if decision else "document",
        content=text,
        source="file",
        author=written.author and written.author[:MAX_NAME_LENGTH],
        timestamp=written.timestamp,
        key=document_key(source),
        tags=_tags(front)[: source.limits.tags],
        metadata=non_empty(**metadata),
    )
    return Item(
        source.place,
        fields,
        ("file", text),
        snapshot=True,
        alias=None if text == with_pictures else ("file", with_pictures),
        file=source,
        without_history=written.without_history,
        status_wording=decision.status_wording if decision else None,
    )


def _path_in_project(source: Source) -> Path:
    path = Path(source.origin)
    if root := container(path):
        return path.relative_to(root)
    return Path(*Path(source.relative_path or "").parts[1:-1], source.path.name)


def _tags(front: FrontMatter) -> list[str]:
    values = front.values("tags", "tag")
    # One text may hold them all, as in `tags: kiln, glaze` or `tags: #kiln #glaze`.
    tags = re.split(r",| (?=#)", values[0]) if len(values) == 1 else values
    return list(dict.fromkeys(filter(None, (tag.strip(" #[]\"'") for tag in tags))))
