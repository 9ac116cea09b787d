"""The entities that a text names."""

from datetime import datetime

from erstwhile.extraction.markup import blanked
from erstwhile.extraction.phrases import find_phrases
from erstwhile.extraction.proper_names import find_names
from erstwhile.extraction.shapes import find_shapes
from erstwhile.extraction.words import split_words
from erstwhile.model.extraction import Mention
from erstwhile.text.dates import find_dates


def find_symbols(code: str) -> list[Mention]:
    """The files and identifiers in a listing, whose other words mean nothing."""
    spans = find_shapes(code, in_code=True)
    return [Mention(code[start:end], kind) for start, end, kind in spans if kind in ("file", "identifier")]


def find_mentions(text: str, at: datetime, in_code: bool) -> list[Mention]:
    """Mentions in the order of the text, with repeats. The surest rules go first and hide their finds from the rest."""
    dates = find_dates(text, at)
    rest = blanked(text, [(each.start, each.end) for each in dates])
    spans = list(find_shapes(rest, in_code))
    rest = blanked(rest, [(span.start, span.end) for span in spans])
    words = split_words(rest)
    names = list(find_names(rest, words, in_code))
    # "Kafka pipeline" names both a technology and a feature, but "Boston Marathon" is one thing.
    name_ends = {name.end for name in names}
    spans += names + [phrase for phrase in find_phrases(words, in_code) if phrase.end not in name_ends]
    found = [(each.start, Mention(each.text, "temporal", each.first, each.last)) for each in dates]
    found += [(start, Mention(text[start:end].removeprefix("@"), kind)) for start, end, kind in spans]
    return [mention for _, mention in sorted(found, key=lambda each: each[0])]
