"""The sentiment and the intent of a message."""

import re
from collections.abc import Callable
from functools import cache

from erstwhile.model.extraction import Intent, Sentiment

# VADER's time grows with the square of the length, and a message shows its tone early.
_SCORED_CHARACTERS = 1000
# VADER's customary 0.05 would make a feeling of one mild word, such as "sure" or "want".
_CLEAR_FEELING = 0.4

_OPENING = r"(?:^|[.!?,:] )(?:@\S{1,40} )?"
_PATTERNS: list[tuple[Intent, str]] = [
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
_INTENTS = [(intent, re.compile(pattern, re.IGNORECASE | re.MULTILINE)) for intent, pattern in _PATTERNS]


def find_intent(text: str) -> Intent:
    """What a message is for. One that does several things counts as the one that asks most of its reader."""
    return next((intent for intent, pattern in _INTENTS if pattern.search(text)), "statement")


def find_sentiment(text: str) -> Sentiment:
    score = _scorer()(text[:_SCORED_CHARACTERS])["compound"]
    return "neutral" if abs(score) < _CLEAR_FEELING else "positive" if score > 0 else "negative"


@cache
def _scorer() -> Callable[[str], dict[str, float]]:
    # Imported late: a process that only reads never needs the lexicon.
    from vaderSentiment.vaderSentiment import SentimentIntensityAnalyzer

    scorer: Callable[[str], dict[str, float]] = SentimentIntensityAnalyzer().polarity_scores
    return scorer
