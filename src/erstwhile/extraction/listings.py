"""Entities in pasted code, stack traces, logs and data."""

import re
from collections.abc import Iterator
from datetime import datetime
from typing import cast

from erstwhile.extraction.lexicon import FUNCTION_WORDS, GRAMMAR, NAMES, NOUNS, sections
from erstwhile.extraction.morphology import is_common
from erstwhile.extraction.proper_names import kind_of_name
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
]
# A bracket, or a string with the separator that makes it a key.
_DATA_TOKEN = re.compile(r"""[{}\[\]]|(?<![^\s{\[(,:>`])u?(["'])((?:(?!\1).){1,200})\1(?!\w)( ?(?::|=>))?""")
_FIELD_NAME = re.compile(r"[A-Za-z_][\w.-]{2,60}")
_PROPER_NAME = re.compile(r"[^\W\d_](?:[^\W\d_]|[ .'&-]){2,60}")
_KIND_BY_FIELD = {field: cast(EntityKind, kind) for kind, fields in sections("fields").items() for field in fields}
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
    """The files and functions of stack frames, and the keys and names in data, in a text that may also hold prose."""
    return sorted([*_matches(_ANYWHERE, text), *_data_spans(text)])


def _data_spans(text: str) -> Iterator[EntitySpan]:
    """The keys of JSON and of dictionaries, and the names that a field such as "city" or "authors" holds."""
    # For each open bracket, the kind of the names directly inside it.
    enclosing: list[EntityKind | None] = []
    key, key_end = "", 0
    for token in _DATA_TOKEN.finditer(text):
        is_value = bool(key) and not text[key_end : token.start()].strip()
        kind = _KIND_BY_FIELD.get(key.lower()) if is_value else None
        if token[0] in "{[":
            enclosing.append(kind)
        elif token[0] in "}]":
            del enclosing[-1:]
        else:
            inherited = enclosing[-1] if enclosing and (not is_value or key.lower() == "name") else None
            is_key = bool(
                token[3] and (enclosing or text[max(0, token.start() - 80) : token.start()].rstrip()[-1:] == ",")
            )
            if found := _string_kind(token[2], kind or inherited, is_key):
                yield EntitySpan(*token.span(2), found)
        key, key_end = token[2] if token[3] else "", token.end()


def _string_kind(string: str, field_kind: EntityKind | None, is_key: bool) -> EntityKind | None:
    if string.lower() in _UNINFORMATIVE:
        return None
    if string[0].isupper() and not string.isupper() and _PROPER_NAME.fullmatch(string):
        # "Street" and "FirstName" are fields, in an API that capitalises them.
        is_ordinary = all(is_common(word.lower()) for word in re.findall(r"[A-Z]?[^A-Z .-]+", string))
        if field_kind and (not is_ordinary or string.lower() in NAMES):
            return field_kind
        if is_key and (kind := kind_of_name(string)) != "other" and not is_ordinary:
            return kind
    return "identifier" if is_key and _FIELD_NAME.fullmatch(string) else None


def listing_mentions(code: str, at: datetime) -> list[Mention]:
    """What a code block names. Its plain words are ignored, except for the names of well-known software."""
    if not code:
        return []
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
