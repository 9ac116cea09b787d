"""Entities in pasted code, stack traces, logs and data."""

import re
from collections.abc import Iterator
from datetime import datetime

from erstwhile.extraction.lexicon import FUNCTION_WORDS, GRAMMAR, NAMES, NOUNS
from erstwhile.extraction.symbols import find_formatted
from erstwhile.extraction.tokens import EntitySpan, split_words
from erstwhile.text.dates import find_dates
from erstwhile.types.episodes import EntityKind, Mention

_NAME = r"[A-Za-z_][\w.$]{1,200}"
# These are distinctive enough to be recognised outside a code block too.
_ANYWHERE: list[tuple[re.Pattern[str], EntityKind]] = [
    (re.compile(r"File \"([^\"<>\n]{1,300})\", line \d"), "file"),
    (re.compile(rf", line \d{{1,7}}, in ({_NAME})"), "identifier"),
    (re.compile(rf"  at (?:async |new )?({_NAME}) ?\("), "identifier"),
    (re.compile(rf":\d{{1,7}}:in [`']({_NAME})'"), "identifier"),
    # The keys of JSON and of dictionaries.
    (re.compile(r"[{,]\s{0,80}u?[\"']([A-Za-z_][\w.-]{2,60})[\"'] ?(?::|=>)"), "identifier"),
]
_IN_LISTINGS: list[tuple[re.Pattern[str], EntityKind]] = [
    (re.compile(r"\b(?:def|class|function|func|fn|struct|interface) ([A-Za-z_]\w{2,80}) ?[(:{<]"), "identifier"),
    # The keys of YAML and of configuration files.
    (
        re.compile(r"(?:^|```)[ \t-]{0,40}([a-z][\w.-]{2,60})(?::(?: \S{1,80})?(?:```)?$| = )", re.MULTILINE),
        "identifier",
    ),
    (re.compile(r"(?:No module named '?|pip3? install |npm install )([A-Za-z][\w.-]{1,60}\w)"), "technology"),
    (re.compile(r"(?<![\w.-])([A-Za-z][\w.-]{1,60})==\d{1,4}\.\d"), "technology"),
]
_UNINFORMATIVE = FUNCTION_WORDS | GRAMMAR["keywords"] | NOUNS["vague"]
# A trace that was logged as a JSON string has its line breaks and quotes escaped.
_ESCAPE = re.compile(r"\\(?:n(?=[\sA-Z\\\"])|(\"))")
_LINK = re.compile(r"\b[a-z]{2,12}://[^\s\"'<>]*|(?<![\w.+-])[\w.+-]{1,64}@[\w-]{1,64}\.[\w.-]{1,100}|[\w+/=-]{200,}")


def _matches(patterns: list[tuple[re.Pattern[str], EntityKind]], text: str) -> Iterator[EntitySpan]:
    for pattern, kind in patterns:
        for match in pattern.finditer(text):
            if match[1].lower() not in _UNINFORMATIVE:
                yield EntitySpan(*match.span(1), kind)


def find_pasted(text: str) -> list[EntitySpan]:
    """The files and functions of stack frames, and the keys of data, in a text that may also hold prose."""
    return sorted(_matches(_ANYWHERE, text))


def listing_mentions(code: str, at: datetime) -> list[Mention]:
    """What a code block names. Its plain words are ignored, except for the names of well-known software."""
    code = _ESCAPE.sub(lambda escape: escape[1] or "\n", code.replace("&lt;", "<").replace("&gt;", ">"))
    code = _LINK.sub(" ", code.replace("“", '"').replace("”", '"'))
    spans = [*find_pasted(code), *_matches(_IN_LISTINGS, code)]
    # "@name" is a decorator here, and "#123" a colour or a frame number.
    spans += [
        span
        for span in find_formatted(code, in_code=True)
        if span.kind in ("file", "identifier", "version") and not _is_literal(code, span)
    ]
    taken = {position for span in spans for position in range(span.start, span.end)}
    for word in split_words(code):
        known = NAMES.get(word.folded)
        if known and known.kind in ("technology", "language") and not known.ambiguous and word.start not in taken:
            # The word after the opening fence only selects the highlighting.
            spans += [] if code.endswith("```", 0, word.start) else [EntitySpan(word.start, word.end, known.kind)]
    mentions = [Mention(code[start:end], kind) for start, end, kind in sorted(spans, key=lambda span: span.start)]
    # A log has a time on every line, and one for each day is enough.
    days = {date.first: date for date in reversed(find_dates(code, at)) if date.has_year and date.first == date.last}
    days = {day: date for day, date in sorted(days.items()) if not date.relative}
    return mentions + [Mention(date.text, "temporal", day, day) for day, date in days.items()]


def _is_literal(code: str, span: EntitySpan) -> bool:
    """Whether the span is a plain word in quotes or a short flag, which are too common to be worth an entity."""
    name = code[span.start : span.end]
    is_plain = name.replace("-", "").isalpha() and name.islower()
    return len(name) < 3 or (is_plain and code[span.end : span.end + 1] in ("'", '"', "="))
