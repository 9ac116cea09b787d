"""The ranking features of a chat between a user and an assistant.

An assistant's long reply matches almost any query on the chat's subject, while the user's turn before it says what the
exchange was about. Whether the reply is wanted depends mostly on the wording of the query.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from erstwhile.extraction.phrases import plain
from erstwhile.extraction.readings import asks_for_record
from erstwhile.extraction.speakers import ROLES
from erstwhile.store.base import Passage
from erstwhile.text.terms import author_marker
from erstwhile.types.search import TURN_BITS

Values = NDArray[np.float64]

ASSISTANT_MARKERS = frozenset(author_marker(name) for name, role in ROLES.items() if role == "assistant")
_ROLE_MARKERS = ASSISTANT_MARKERS | {author_marker(name) for name, role in ROLES.items() if role == "user"}

# In characters. A short reply is ranked like any other turn, and the features of a long one phase in between these.
SHORT_REPLY, _LONG_REPLY = 300, 1500
# A bonus phases in between these cosines.
_UNRELATED, _RELATED = 0.1, 0.3
# The opening of a session fades over this many passages.
_OPENING_PASSAGES = 60
_MAX_WORDING_CHARACTERS = 600

# These match text in the form that `plain` gives it.
_ASKS_FOR_REPLY = re.compile(
    r"\b(?:did|had|have) you\b|\byour\b|\baccording to you\b|\bdid the (?:assistant|bot|ai)\b"
    r"|\b(?:you|the (?:assistant|bot|ai)) (?:\w+ly |had |have )?(?:\w+[^e]ed|said|told|gave|wrote|made|sent|had)\b"
)
_ASKS_FOR_OVERVIEW = re.compile(r"\b(?:summar(?:y|i[sz]e)|recap|overview|sum up|rundown|catch me up)\b")
_ABOUT_SELF = re.compile(r"\b(?:i|my|we|our)\b")


@dataclass(frozen=True, slots=True)
class Reply:
    """An assistant's message."""

    # The slot before its first passage, where the turn that it answers ends.
    question_slot: int
    characters: int


@dataclass
class Roles:
    """The positions of the candidates that a user or an assistant wrote."""

    user: set[int] = field(default_factory=set)
    assistant: set[int] = field(default_factory=set)
    replies: dict[int, Reply] = field(default_factory=dict)

    def add(self, passages: Iterable[Passage]) -> None:
        for passage in passages:
            if not _ROLE_MARKERS.isdisjoint(markers := passage.terms[passage.traits["body"] :]):
                (self.user if ASSISTANT_MARKERS.isdisjoint(markers) else self.assistant).add(passage.position)


@dataclass(frozen=True)
class Wording:
    """What a query asks of a chat."""

    asks_for_reply: bool
    asks_for_overview: bool
    is_about_self: bool
    # A new request, as opposed to a question about what was said or done.
    is_request: bool

    @classmethod
    def of(cls, query: str) -> "Wording":
        text = plain(query[:_MAX_WORDING_CHARACTERS])
        reply, overview = bool(_ASKS_FOR_REPLY.search(text)), bool(_ASKS_FOR_OVERVIEW.search(text))
        is_request = not (overview or asks_for_record(text))
        return cls(reply, overview, bool(_ABOUT_SELF.search(text)) and not (reply or overview), is_request)


def relatedness(cosine: Values) -> Values:
    """The share of a bonus that a text gets, so that no bonus makes an unrelated text look relevant."""
    return np.clip((cosine - _UNRELATED) / (_RELATED - _UNRELATED), 0, 1)


class Chat:
    """The roles of the candidate passages, which are in the order of their conversations."""

    def __init__(self, passages: Sequence[Passage], roles: Roles, statements: Mapping[int, set[str]]) -> None:
        """`statements` has the kinds of the user's current statements, by the positions that make them."""
        replies = roles.replies
        self._passages, self._replies, self._statements = passages, replies, statements
        self.is_user = np.array([passage.position in roles.user for passage in passages])
        # From 0, for anything but a long reply, to 1.
        self.long_reply = np.zeros(len(passages))
        if replies:
            sizes = [reply.characters if (reply := replies.get(passage.position)) else 1 for passage in passages]
            self.long_reply = np.clip(np.log(np.divide(sizes, SHORT_REPLY)) / math.log(_LONG_REPLY / SHORT_REPLY), 0, 1)

    def features(self, query: str, cosine: Values, has_term: Values, shares: Values) -> dict[str, Values]:
        if not (self._replies or self._statements or self.is_user.any()):
            return {}
        wording, related = Wording.of(query), relatedness(cosine)
        features = self._of_user(wording, related) | self._of_statements(wording, related)
        if self._replies:
            features |= self._of_replies(wording, related, cosine, has_term, shares)
        if wording.asks_for_overview:
            turns = np.array([passage.slot % 2**TURN_BITS if passage.slot else np.inf for passage in self._passages])
            features["role.opening"] = np.exp(-turns / _OPENING_PASSAGES) * related
        return features

    def _of_user(self, wording: Wording, related: Values) -> dict[str, Values]:
        # The rest of a long turn is mostly pasted material.
        features = {
            "role.attachment": self.is_user * np.array([passage.start > 0 for passage in self._passages], float)
        }
        if not wording.is_request:
            turns = zip(self._passages, self.is_user.tolist(), strict=True)
            features["role.specifics"] = related * [_specifics(passage) if is_user else 0 for passage, is_user in turns]
        return features

    def _of_statements(self, wording: Wording, related: Values) -> dict[str, Values]:
        if wording.asks_for_overview or not self._statements:
            return {}
        kinds = [self._statements.get(passage.position, set()) for passage in self._passages]
        instruction = related * ["instruction" in own for own in kinds]
        if not wording.is_request:
            return {"profile.instruction": instruction}
        preference = related * ["preference" in own or "constraint" in own for own in kinds]
        return {"profile.instruction_for_request": instruction, "profile.preference_for_request": preference}

    def _of_replies(
        self, wording: Wording, related: Values, cosine: Values, has_term: Values, shares: Values
    ) -> dict[str, Values]:
        passages, long_reply = self._passages, self.long_reply
        is_first = np.diff([passage.position for passage in passages], prepend=0) != 0
        starts, episode = np.flatnonzero(is_first), np.cumsum(is_first) - 1
        best_cosine = np.maximum.reduceat(cosine, starts)[episode].tolist()
        by_slot = {
            passage.slot: value
            for passage, value in zip(passages, best_cosine, strict=True)
            if passage.position not in self._replies
        }
        replies = (self._replies.get(passage.position) for passage in passages)
        question = long_reply * [by_slot.get(reply.question_slot, 0) if reply else 0 for reply in replies]
        is_reply = np.array([passage.position in self._replies for passage in passages])
        terms_elsewhere = np.maximum.reduceat(has_term, starts)[episode] - has_term
        return {
            "role.reply": long_reply,
            "role.reply_about_self": long_reply * wording.is_about_self,
            "role.reply_for_overview": long_reply * related * wording.asks_for_overview,
            "role.reply_asked_for": is_reply * related * wording.asks_for_reply,
            "role.reply_terms": long_reply * (terms_elsewhere @ shares),
            "role.question": question,
            "role.question_for_reply": question * related * wording.asks_for_reply,
        }


def _specifics(passage: Passage) -> float:
    """Half for a name and half for a number."""
    has_number = any(map(str.isdigit, passage.terms))
    return (has_number + ("tells_name" in passage.traits)) / 2
