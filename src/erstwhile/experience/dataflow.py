"""Finding where a call's arguments came from."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

from erstwhile.experience.words import is_personal, values_in
from erstwhile.model.fields import from_json_text
from erstwhile.model.traces import Call, Edge
from erstwhile.text.masking import MASK
from erstwhile.text.terms import STOP_WORDS

_TOKEN = re.compile(r"[#/~.]{0,3}\w+(?:[./\\@+-]\w+)*")
_LOOKS_LIKE_AN_ID = re.compile(r"[\d_./\\@]")
_VALUES_A_RESULT = 5000
_CHARACTERS_READ = 50_000
_SHORT_TEXT = 300
_PROSE_WORDS = 16
_DEEPEST = 20


def data_edges(calls: Sequence[Call]) -> list[Edge]:
    """A value comes from the first result that held it, unless it had been an argument before that."""
    origins: dict[str, tuple[Call, str] | None] = {}
    # Each call's ancestors, as bits.
    bits = {call.id: 1 << index for index, call in enumerate(calls)}
    ancestors: dict[str, int] = {}
    edges: dict[tuple[str, str, str], Edge] = {}
    for call in calls:
        ancestors[call.id] = 0
        for parent in call.depends_on:
            ancestors[call.id] |= ancestors[parent] | bits[parent]
        for path, value in values_in(call.args):
            for part in _parts(path, value):
                origin = origins.setdefault(part, None)
                if origin and ancestors[call.id] & bits[origin[0].id]:
                    edge = Edge(
                        source=origin[0].id, target=call.id, kind="data", argument=path or None, field=origin[1] or None
                    )
                    edges.setdefault((edge.source, edge.target, path), edge)
                    break
        if not call.failed:
            for path, value in islice(_offered(from_json_text(call.result), "", 0), _VALUES_A_RESULT):
                origins.setdefault(value, (call, path))
    return list(edges.values())


def _parts(path: str, value: str) -> list[str]:
    """An argument whole, then the ids and paths within it if it is a command or a query rather than prose."""
    # A short value is equal to something by chance, unless it is an id.
    is_telling = len(value) > 2 or (value and is_personal(path))
    whole = [value] if is_telling and value != MASK and value.lower() not in STOP_WORDS else []
    inner = (
        token
        for token in _TOKEN.findall(value[:2000] if value.count(" ") < _PROSE_WORDS else "")
        if len(token) > 3 and _LOOKS_LIKE_AN_ID.search(token)
    )
    return [*whole, *inner]


def _offered(value: Any, path: str, depth: int) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and depth < _DEEPEST:
        for key, item in value.items():
            # Records are often keyed by their ids, which must not stay in the path.
            is_id = any(character.isdigit() or character in "@/" for character in key) or len(key) > 40
            yield from _offered(item, f"{path}.{'*' if is_id else key}".lstrip("."), depth + 1)
            if is_id:
                yield path, key
    elif isinstance(value, list) and depth < _DEEPEST:
        for item in value:
            yield from _offered(item, path, depth + 1)
    elif type(value) in (str, int, float):
        text = str(value).strip()
        yield path, text
        is_short = len(text) <= _SHORT_TEXT and not path
        for token in _TOKEN.finditer(text, 0, _CHARACTERS_READ):
            if is_short or _LOOKS_LIKE_AN_ID.search(token[0]):
                yield path, token[0]
