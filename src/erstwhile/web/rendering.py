"""The templates and their filters. Every value is escaped, so stored text is never interpreted as markup."""

import json
import re
import secrets
from datetime import datetime
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from erstwhile.errors import counted
from erstwhile.text.json_text import compact_json
from erstwhile.text.terms import index_terms, query_terms
from erstwhile.types import conventions
from erstwhile.types.episodes import Episode
from erstwhile.types.search import Hit
from erstwhile.web import markdown
from erstwhile.web.transcripts import part_name, part_texts, turn_of

_UNITS = [(365 * 86400, "year"), (30 * 86400, "month"), (86400, "day"), (3600, "hour"), (60, "minute")]
_HEADING = re.compile(r"^#{1,6} +(.+)$", re.MULTILINE)
_FRONT_MATTER = re.compile(r"---\r?\n\w[\w -]*:.{0,5000}?\n---\r?\n", re.DOTALL)
_BOLD = re.compile(r"(?<!\S)\*\*(\w[^*\n]{0,200})(?<! )\*\*(?!\w)")
_WORD = re.compile(r"\w+")
# Scripts that put no spaces between words.
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u3040-\u9fff\uac00-\ud7af]")
_PASSAGE_CHARACTERS = 420
_LEAD_CHARACTERS = 80
_MAX_JSON_CHARACTERS = 20_000
# These have titles, and their lines are often wrapped by hand.
_DOCUMENT_TYPES = ("document", "decision")


def relative(moment: datetime, now: datetime) -> str:
    seconds = (now - moment).total_seconds()
    for size, unit in _UNITS:
        if abs(seconds) >= size:
            span = counted(round(abs(seconds) / size), unit)
            return f"{span} ago" if seconds > 0 else f"in {span}"
    return "just now"


def day(moment: datetime) -> str:
    return f"{moment.day} {moment:%b} {moment.year}"


def duration(milliseconds: float) -> str:
    if milliseconds < 1000:
        return f"{milliseconds:.{0 if milliseconds >= 10 else 1}f} ms"
    return f"{milliseconds / 1000:.1f} s" if milliseconds < 120_000 else f"{milliseconds / 60_000:.0f} min"


def shorten(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else f"{text[: max_length - 1].rstrip()}…"


def flatten_markdown(text: str) -> str:
    """Makes Markdown headings inline and removes bold markers, for a short preview."""
    return _BOLD.sub(r"\1", _HEADING.sub(r"· \1:", text)).removeprefix("· ")


def title_of(record: Episode | Hit) -> str | None:
    """The title in a record's metadata, or else the heading that it starts with."""
    if titles := conventions.texts(record.metadata.get("title")):
        return titles[0]
    heading = _HEADING.match(_body(record.content)[:300]) if record.type in _DOCUMENT_TYPES else None
    return heading[1].strip() if heading else None


def _body(text: str) -> str:
    front_matter = _FRONT_MATTER.match(text)
    return text[front_matter.end() if front_matter else 0 :].lstrip("\r\n")


def rendered_text(record: Episode, max_length: int) -> Markup:
    """An episode as Markdown, without its front matter, or a first line that only gives its title."""
    text = _body(record.content[:max_length])
    first_line, _, rest = text.partition("\n")
    is_title = rest.strip() and record.type != "message" and first_line.strip("# \r") == title_of(record)
    return markdown.render(rest if is_title else text, keep_lines=record.type not in _DOCUMENT_TYPES)


def period(start: datetime, end: datetime | None, now: datetime) -> str:
    if end:
        return f"{day(start)} to {day(end)}"
    return f"from {day(start)}" if start > now else f"{day(start)} to now"


def pretty(value: object, max_length: int = _MAX_JSON_CHARACTERS) -> str:
    text = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False, default=str)
    rest = len(text) - max_length
    return text if rest <= 0 else f"{text[:max_length]}\n… and {rest:,} more characters"


def record_url(id: str, section: str = "records") -> str:
    return f"/ui/{section}/{quote(id, safe='')}"


def url(path: str, **query: object) -> str:
    return f"{path}?{urlencode({name: value for name, value in query.items() if value})}"


def highlighted(text: str, query: str) -> Markup:
    """Returns the span of a text that has the most query terms, with the matching words marked."""
    terms = set(query_terms(query))
    spans = [word.span() for word in _WORD.finditer(text) if _matches(word[0], terms)]
    if unspaced := sorted(filter(_UNSPACED.match, terms), key=len, reverse=True):
        spans = sorted([*spans, *(run.span() for run in re.finditer("|".join(map(re.escape, unspaced)), text))])
    window, start = _PASSAGE_CHARACTERS - _LEAD_CHARACTERS, 0
    if spans and len(text) > _PASSAGE_CHARACTERS:
        first = max(spans[:200], key=lambda span: len({text[a:b] for a, b in spans if 0 <= a - span[0] < window}))[0]
        start = text.find(" ", first - _LEAD_CHARACTERS, first) + 1 or first if first > _LEAD_CHARACTERS else 0
    stop, position, parts = start + _PASSAGE_CHARACTERS, start, [escape("… " * (start > 0))]
    if stop < len(text):
        stop = max(text.rfind(" ", stop - 30, stop), 0) or stop
    for left, right in spans:
        if position <= left and right <= stop:
            parts += [escape(text[position:left]), Markup("<mark>{}</mark>").format(text[left:right])]
            position = right
    return Markup().join([*parts, text[position:stop], "…" * (stop < len(text))])


def _matches(word: str, terms: set[str]) -> bool:
    return not _UNSPACED.search(word) and not terms.isdisjoint(index_terms(word))


TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.globals |= {"url": url, "period": period, "nonce": lambda: secrets.token_hex(16)}
TEMPLATES.filters |= {
    "record_url": record_url,
    "counted": counted,
    "shorten": shorten,
    "day": day,
    "duration": duration,
    "flatten_markdown": flatten_markdown,
    "highlighted": highlighted,
    "markdown": markdown.render,
    "rendered_text": rendered_text,
    "title_of": title_of,
    "turn_of": turn_of,
    "part_name": part_name,
    "part_texts": part_texts,
    "pretty": pretty,
    "compact_json": compact_json,
    "relative": relative,
    "number": "{:,}".format,
    "percent": "{:.0%}".format,
    # A fraction of a chart's width or height.
    "svg_percent": "{:.2%}".format,
    "words": lambda name: name.replace("_", " "),
}
