"""A message's sentiment and intent. No index uses them, so they are worked out when the message is read."""

import re
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from erstwhile.extraction.rules import MAX_CHARACTERS
from erstwhile.extraction.tokens import strip_markup, without_code_blocks
from erstwhile.text.masking import mask_start
from erstwhile.types.episodes import Episode, Intent, Sentiment

# VADER takes quadratic time, and the start of a message usually shows its sentiment.
_SCORED_CHARACTERS = 1000
# With VADER's usual threshold of 0.05, one mild word such as "sure" or "want" would set the sentiment.
_SENTIMENT_THRESHOLD = 0.4

_OPENING = r"(?:^|[.!?,:] )(?:@\S{1,40} )?"
_INTENT_PATTERNS: list[tuple[Intent, str]] = [
    (
        "request",
        r"\b(?:please|pls|plz|(?:can|could|would|will) (?:you|u|someone|somebody)|(?:need|want) you to)\b"
        rf"|{_OPENING}(?:(?:can|could|shall) we|let's|let me know|make sure|remember to|don't forget"
        r"|(?:send|tell|give|show|help|remind) (?:me|us))\b",
    ),
    (
        "question",
        r"\?(?!\w)|\A(?:(?:who|what|when|where|why|how) (?:is|are|was|do|does|did|can|should)"
        r"|(?:is|are|does|did|has) (?:there|it|this|you|anyone)|anyone know)\b",
    ),
    (
        "commitment",
        r"\b(?:(?:i|we)(?:'ll| will| promise|(?:'m| am|'re| are) (?:going to|gonna))|will do)\b"
        rf"|{_OPENING}(?:i'm )?on it\b",
    ),
    (
        "social",
        r"\A\W{0,5}(?:hi|hey|hello|thanks|thank you|thx|bye|cheers|congrats|good (?:morning|night|luck))"
        r"(?:\W{1,5}\w{1,20}){0,3}\W{0,9}\Z",
    ),
]
_INTENTS = [(intent, re.compile(pattern, re.IGNORECASE | re.MULTILINE)) for intent, pattern in _INTENT_PATTERNS]


class Tone(NamedTuple):
    sentiment: Sentiment | None = None
    intent: Intent | None = None


def tone_of(episode: Episode) -> Tone:
    """Only a message has a tone."""
    if episode.type != "message":
        return Tone()
    prose = strip_markup(without_code_blocks(mask_start(episode.content, MAX_CHARACTERS)))
    return Tone(_sentiment(prose), _intent(prose))


def _intent(text: str) -> Intent:
    """The purpose of a message. If several apply, the one that demands most of the reader wins."""
    return next((intent for intent, pattern in _INTENTS if pattern.search(text)), "statement")


def _sentiment(text: str) -> Sentiment:
    score = _scorer()(text[:_SCORED_CHARACTERS])["compound"]
    return "neutral" if abs(score) < _SENTIMENT_THRESHOLD else "positive" if score > 0 else "negative"


@cache
def _scorer() -> Callable[[str], dict[str, float]]:
    # Imported late: a process that only reads never needs the lexicon.
    from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

    scorer: Callable[[str], dict[str, float]] = SentimentIntensityAnalyzer().polarity_scores
    return scorer
