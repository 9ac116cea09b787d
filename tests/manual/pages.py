"""The README, the contributor guide and the manual, as code blocks, spans of code and tables."""

import re

from tests.support import ROOT

DOCS = ROOT / "docs"
MANUAL = sorted(DOCS.rglob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *MANUAL]
TUTORIALS = [DOCS / "quickstart.md", *sorted(DOCS.glob("tutorials/*.md"))]
_FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def page_named(name):
    """File names are unique across the folders of the manual."""
    (page,) = (page for page in PAGES if page.name == name)
    return page


def fenced(page):
    """Each block's language and text."""
    return _FENCED.findall(page.read_text("utf-8"))


def blocks(page, language):
    return [text for block_language, text in fenced(page) if block_language == language]


def prose(page):
    return _FENCED.sub("", page.read_text("utf-8"))


def spans(text):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", text)]


def tables(page):
    """Each table as its headings and its rows of cells."""
    for table in re.findall(r"(?:^\|.*\n)+", prose(page), re.MULTILINE):
        headings, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
        yield headings, rows


def column(name, heading):
    """The cells under this heading in all of a page's tables."""
    found = tables(page_named(name))
    return [row[headings.index(heading)] for headings, rows in found if heading in headings for row in rows]


def listed(name, heading):
    """The spans of code in those cells."""
    return {span for cell in column(name, heading) for span in spans(cell)}
