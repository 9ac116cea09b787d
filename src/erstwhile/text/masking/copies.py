"""Finding a known credential where nothing around it says what it is."""

from collections import defaultdict
from collections.abc import Iterator

from erstwhile.text.masking.values import MASK, Secret, compiled, looks_chosen, looks_random

_WORD = r"(?:\\[nrt])?([^\W_]+)"
_SHORTEST = 8
_FRAGMENT = 12


def is_distinctive(value: str) -> bool:
    """Whether the same characters elsewhere must be the same credential, unlike the password `postgres`."""
    return len(value) >= _SHORTEST and looks_chosen("".join(value.split()))


class KnownSecrets:
    """Copies are found in any letter case, and in time that doesn't grow with the number of credentials."""

    def __init__(self) -> None:
        # Under the longest word of each value: where that word starts, the value and its kind.
        self._values: defaultdict[str, set[tuple[int, str, str]]] = defaultdict(set)
        # The starts of long random words, because derived text may hold a credential cut short or split up.
        self._fragments: dict[str, str] = {}

    def add(self, value: str, kind: str) -> None:
        words = list(compiled(_WORD).finditer(value))
        if not words or value.lower() in MASK:
            return
        longest = max(words, key=lambda word: len(word[1]))
        self._values[longest[1].lower()].add((longest.start(1), value.lower(), kind))
        for word in words:
            if len(word[1]) >= _FRAGMENT and looks_random(word[1]):
                self._fragments[word[1][:_FRAGMENT].lower()] = kind

    def find(self, text: str) -> Iterator[Secret]:
        for word in compiled(_WORD).finditer(text) if self._values else ():
            lowered = word[1].lower()
            for offset, value, kind in self._values.get(lowered, ()):
                start = word.start(1) - offset
                if start >= 0 and text[start : start + len(value)].lower() == value:
                    yield Secret(start, start + len(value), kind)
            if fragment_kind := self._fragments.get(lowered[:_FRAGMENT]):
                yield Secret(*word.span(1), fragment_kind)
