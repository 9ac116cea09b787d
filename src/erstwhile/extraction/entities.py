"""The entities in a text and in an episode's metadata."""

import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from itertools import islice

from erstwhile.extraction.lexicon import EXTENSIONS, NAMES
from erstwhile.extraction.listings import find_pasted
from erstwhile.extraction.morphology import is_common
from erstwhile.extraction.noun_phrases import find_phrases
from erstwhile.extraction.proper_names import find_names, kind_of_name
from erstwhile.extraction.symbols import find_formatted, kind_by_punctuation
from erstwhile.extraction.tokens import EntitySpan, blank_out, link_targets, page_name, split_words
from erstwhile.text.dates import find_dates
from erstwhile.types.episodes import EntityKind, Mention

# Metadata fields that name entities.
_MAX_FIELD_VALUES = 100
_FIELDS: dict[str, EntityKind] = {
    "ticket_id": "ticket",
    "decision_id": "ticket",
    "pr_number": "ticket",
    "assignee": "person",
    "decided_by": "person",
    "triggered_by": "person",
    "last_edited_by": "person",
    "repo": "other",
    "version": "version",
    "environment": "other",
    "service": "other",
    "component": "other",
    "sprint": "event",
    "chosen": "other",
    "alternatives_considered": "other",
    "aliases": "other",
    "links": "other",
}
_OPTION_VERB = re.compile(r"(?i)^(?:use|adopt|keep|(?:stay|go) with|stay on|(?:switch|move|migrate) to) +(?=\S)")
# Beside other identifiers, "OrderLine" is more often a class than a product.
_CLASS_NAME = re.compile(r"(?:[A-Z][a-z]{2,}|[A-Z]{3,})(?:[A-Z][a-z]{2,})+\d?")
_NAME_FIELDS = ("name", "displayName", "login", "path", "filename")


def metadata_mentions(metadata: Mapping[str, object]) -> Iterator[Mention]:
    for field, kind in _FIELDS.items():
        for name in field_names(metadata[field]) if field in metadata else ():
            if field == "pr_number" and name.isdecimal():
                yield Mention(f"#{name}", kind)
            elif field == "sprint" and name.isdecimal():
                yield Mention(f"Sprint {name}", kind)
            elif field in ("chosen", "alternatives_considered"):
                yield option_mention(name)
            elif field in ("links", "aliases"):
                yield from _page_mentions(name)
            else:
                yield Mention(name.removeprefix("@") if kind == "person" else name, kind)


def option_mention(name: str) -> Mention:
    """An option of a decision. One that is a single unknown word is taken to be a technology."""
    # "Use Redis" is about Redis, but "Use a queue" names nothing else.
    rest = _OPTION_VERB.sub("", name)
    name = rest if rest.lower() in NAMES or all(not word.islower() for word in rest.split()) else name
    known = NAMES.get(name.lower())
    return Mention(name, known.kind if known else "other" if " " in name or is_common(name) else "technology")


def linked_mentions(text: str) -> Iterator[Mention]:
    """The targets of the wiki links in a text."""
    for target in link_targets(text):
        yield from _page_mentions(target)


def _page_mentions(target: str) -> Iterator[Mention]:
    """The thing that a page is about: "People/Imogen Varga.md#Calls" is about a person."""
    if "://" in target or not (name := page_name(target)):
        return
    yield Mention(name, kind_by_punctuation(name) or kind_of_name(name))


def changed_files(metadata: Mapping[str, object]) -> Iterator[Mention]:
    """The languages of the changed files, then the files."""
    paths = [path for path in field_names(metadata.get("files_changed")) if not path.isdecimal()]
    languages = (EXTENSIONS.get(path.rpartition(".")[2].lower()) for path in paths if "." in path)
    yield from (Mention(language, "language") for language in languages if language)
    yield from (Mention(path, "file") for path in paths)


def field_names(value: object) -> Iterator[str]:
    """The names in a field whose value is a string, a number, an object with a name, or a list of those."""
    for item in islice(value, _MAX_FIELD_VALUES) if isinstance(value, list) else [value]:
        name = next((item[key] for key in _NAME_FIELDS if item.get(key)), None) if isinstance(item, dict) else item
        if isinstance(name, str) and name.strip():
            yield name.strip()
        elif isinstance(name, int | float) and not isinstance(name, bool) and 0 <= name < 10**18:
            yield str(name)


def find_mentions(text: str, at: datetime, in_code: bool) -> list[Mention]:
    """Mentions in text order, with repeats. More precise rules run first, and later rules skip what they matched."""
    dates = find_dates(text, at)
    rest = blank_out(text, [(date.start, date.end) for date in dates])
    spans = _disjoint([*find_pasted(rest), *find_formatted(rest, in_code)])
    rest = blank_out(rest, [(span.start, span.end) for span in spans])
    words = split_words(rest)
    shows_code = any(span.kind == "identifier" for span in spans)
    for span in find_names(rest, words, in_code):
        name = rest[span.start : span.end]
        is_class = shows_code and _CLASS_NAME.fullmatch(name) and name.lower() not in NAMES
        spans.append(span._replace(kind="identifier") if is_class and span.kind != "person" else span)
    # "Kafka pipeline" names both a technology and a feature, but "Boston Marathon" is one thing.
    ends = {span.end for span in spans}
    technical = any(span.kind in ("technology", "language", "identifier", "file", "ticket") for span in spans)
    spans += _disjoint(phrase for phrase in find_phrases(rest, words, in_code, technical) if phrase.end not in ends)
    mentions = [(date.start, Mention(date.text, "temporal", date.first, date.last)) for date in dates]
    mentions += [(start, Mention(text[start:end].removeprefix("@"), kind)) for start, end, kind in spans]
    return [mention for _, mention in sorted(mentions, key=lambda item: item[0])]


def _disjoint(spans: Iterable[EntitySpan]) -> list[EntitySpan]:
    """The spans in text order, without those that overlap an earlier one."""
    kept: list[EntitySpan] = []
    for span in sorted(spans, key=lambda span: span.start):
        if not kept or span.start >= kept[-1].end:
            kept.append(span)
    return kept
