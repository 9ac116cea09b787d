"""Distinguishing runs that have no id and open with the same messages."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from erstwhile.text.hashing import digest_number
from erstwhile.text.masking import mask, mask_json
from erstwhile.text.private import without_private
from erstwhile.types.base import JsonObject
from erstwhile.types.episodes import Episode


class Match(NamedTuple):
    name: str
    # The fingerprints of the other runs that open the same way.
    others: set[int]


class StoredRuns:
    """The runs in the store and those read so far, each as the fingerprints of its messages and tool calls."""

    def __init__(self, list_episodes: Callable[..., Iterable[Episode]], default_scope: str | None) -> None:
        self._list_episodes = list_episodes
        self._default_scope = default_scope
        self._by_opening: dict[tuple[str | None, str], dict[str, set[int]]] = {}

    def match(self, scope: str | None, opening: str, fingerprints: set[int], new_name: str) -> Match:
        """The run that these fingerprints repeat or continue. A run that diverges from all others gets `new_name`."""
        scope = scope or self._default_scope
        if (scope, opening) not in self._by_opening:
            self._by_opening[scope, opening] = self._load(scope, opening)
        runs = self._by_opening[scope, opening]
        repeated = (name for name, known in runs.items() if fingerprints <= known)
        continued = sorted((name for name in runs if runs[name] <= fingerprints), key=lambda name: -len(runs[name]))
        name = next(repeated, None) or next(iter(continued), new_name if opening in runs else opening)
        runs[name] = runs.get(name, set()) | fingerprints
        others = (fingerprints & known for other, known in runs.items() if other != name)
        return Match(name, set().union(*others))

    def _load(self, scope: str | None, opening: str) -> dict[str, set[int]]:
        runs: defaultdict[str, set[int]] = defaultdict(set)
        for field in ("conversation_id", "opening"):
            for episode in self._list_episodes(source="openai", scope=scope, metadata={field: opening}):
                known = runs[str(episode.metadata["conversation_id"])]
                if episode.payload:
                    # An earlier release may have masked less than this one does.
                    known |= call_fingerprints({"tool_graph": mask_json(episode.payload.get("tool_graph", []))})
                else:
                    known.add(message_fingerprint(episode.metadata.get("role"), episode.content))
        return dict(runs)


def message_fingerprint(role: object, text: str) -> int:
    return digest_number(role, mask(without_private(text)))


def call_fingerprints(trace: JsonObject) -> set[int]:
    """A call and its result count separately, because a run that has grown may have gained the result."""
    calls = list(enumerate(trace.get("tool_graph", ())))
    fingerprints = {digest_number(index, call["id"], call["tool"], call.get("args")) for index, call in calls}
    fingerprints |= {digest_number(index, call["result"]) for index, call in calls if call.get("result") is not None}
    return fingerprints
