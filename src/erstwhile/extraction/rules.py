"""The built-in extractor of entities, claims, sentiment and intent."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from itertools import chain

from pydantic import ValidationError

from erstwhile.extraction.choices import choice_statements
from erstwhile.extraction.claims import Speaker, Statement, asserted_clauses, commit_statements, find_statements
from erstwhile.extraction.entities import changed_files, find_mentions, linked_mentions, metadata_mentions
from erstwhile.extraction.lexicon import claim_key, entity_key
from erstwhile.extraction.listings import listing_mentions
from erstwhile.extraction.tokens import code_blocks, strip_markup, without_code_blocks
from erstwhile.text.masking import mask_start
from erstwhile.text.terms import fold
from erstwhile.types.base import MAX_NAME_LENGTH
from erstwhile.types.episodes import Claim, Episode, Extraction, Intent, Mention, Sentiment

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

# One text may use a name for both of these kinds: "Julia wrote it in Julia".
_NAMESAKES = [{"person", kind} for kind in ("language", "technology", "place")]

MAX_CHARACTERS = 200_000
MAX_ENTITIES = 100
MAX_CLAIMS = 50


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


def extract(episode: Episode) -> Extraction:
    """The entities and claims in an episode. The result is deterministic."""
    # Masked first: inside an entity or claim, a credential would lose the name that identifies it as a secret.
    content = mask_start(episode.content, MAX_CHARACTERS)
    prose = strip_markup(without_code_blocks(content))
    # An appended event's author is a program.
    author = None if episode.event_type else (episode.author or "").strip() or None
    mentions = find_mentions(prose, episode.local_time, in_code=episode.type == "code")
    # Most important first, because the limit truncates the list.
    entities = _distinct_entities(
        chain(
            [Mention(author, "person")] if author else [],
            metadata_mentions(episode.metadata),
            mentions,
            linked_mentions(without_code_blocks(content)),
            changed_files(episode.metadata),
            listing_mentions(code_blocks(content), episode.local_time) if episode.type != "document" else [],
            (Mention(claim.subject, "other") for claim in episode.claims),
        )
    )
    names = frozenset(fold(mention.name) for mention in chain(entities, mentions) if mention.kind != "temporal")
    choices = choice_statements(episode, prose, mentions) if episode.type == "decision" else ()
    claims = _distinct_claims(chain(choices, _statements(episode, prose, Speaker(author, names))))
    if episode.type != "message":
        return Extraction(entities, claims)
    return Extraction(entities, claims, _sentiment(prose), _intent(prose))


def _statements(episode: Episode, prose: str, speaker: Speaker) -> Iterator[Statement]:
    if episode.type == "code":
        if speaker.author:
            yield from commit_statements(prose, speaker.author)
        # In the body of a commit, "we" is the program.
        speaker = Speaker(None, speaker.names, listed_only=True)
    for clause in asserted_clauses(prose, episode.local_time):
        yield from find_statements(clause, speaker)


def _distinct_entities(mentions: Iterable[Mention]) -> list[Mention]:
    distinct: dict[object, Mention] = {}
    for mention in mentions:
        if 0 < len(mention.name) <= MAX_NAME_LENGTH:
            key = (entity_key(mention.name), mention.first)
            if key not in distinct:
                distinct[key] = mention
            elif distinct[key].kind == "other":
                distinct[key] = replace(distinct[key], kind=mention.kind)
            elif {distinct[key].kind, mention.kind} in _NAMESAKES:
                distinct.setdefault((*key, mention.kind), mention)
        if len(distinct) == MAX_ENTITIES:
            break
    return list(distinct.values())


def _distinct_claims(statements: Iterable[Statement]) -> list[Claim]:
    distinct: dict[tuple[str, str, str], Claim] = {}
    for statement in statements:
        try:
            claim = Claim(**statement._asdict())
        except ValidationError:
            continue
        distinct.setdefault(claim_key(claim), claim)
        if len(distinct) == MAX_CLAIMS:
            break
    return list(distinct.values())
