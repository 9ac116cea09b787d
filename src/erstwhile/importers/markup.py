"""The title and text of a web page or a PDF."""

import logging
import re
import warnings
from contextlib import suppress
from pathlib import Path

from erstwhile.errors import InvalidError, UnavailableError
from erstwhile.model.validation import Limits
from erstwhile.text.decoding import decode

HTML_SUFFIXES = frozenset({".html", ".htm", ".xhtml"})

_NOT_TEXT = ("script", "style", "template", "noscript", "svg", "nav", "title", "iframe", "select")
_CHARSET = re.compile(rb"(?i)<(?:meta|\?xml)[^>]{0,200}(?:charset|encoding)=[\"']?([\w-]+)")
_READ_ALREADY = re.compile(r"(?i)utf|(?:us-)?ascii|iso-8859-1$|latin-?1$")


def from_html(data: bytes) -> tuple[str | None, str]:
    """As Markdown, so that the page's headings divide its passages."""
    from bs4 import ParserRejectedMarkup
    from markdownify import MarkdownConverter

    from erstwhile.importers.html_tree import Page

    with warnings.catch_warnings(action="ignore"):
        try:
            page = Page(html := _html_text(data), "html.parser")
        except ParserRejectedMarkup:
            # Python's parser gives up at a marked section that it doesn't know.
            page = Page(html.replace("<![", "&lt;!["), "html.parser")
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
