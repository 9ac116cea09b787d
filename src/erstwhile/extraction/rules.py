"""The built-in extractor."""

from collections.abc import Iterable, Iterator
from itertools import chain

from pydantic import ValidationError

from erstwhile.extraction.claims import Speaker, Statement, find_statements
from erstwhile.extraction.clauses import asserted_clauses
from erstwhile.extraction.commits import commit_statements
from erstwhile.extraction.markup import code_blocks, readable, without_code_blocks
from erstwhile.extraction.mentions import find_mentions, find_symbols
from erstwhile.extraction.metadata import changed_files, metadata_mentions
from erstwhile.extraction.names import claim_key, entity_key
from erstwhile.extraction.tone import find_intent, find_sentiment
from erstwhile.model.episodes import Claim, Episode
from erstwhile.model.extraction import Extraction, Mention
from erstwhile.model.fields import LONGEST_NAME
from erstwhile.text.masking import mask_start
from erstwhile.text.terms import fold

MOST_CHARACTERS = 200_000
MOST_ENTITIES = 100
MOST_CLAIMS = 50


def extract(episode: Episode) -> Extraction:
    """What an episode names and asserts. The same episode always gives the same result."""
    # As an entity or in a claim, a credential would lose the name by which it is recognised later.
    content = mask_start(episode.content, MOST_CHARACTERS)
    prose = readable(without_code_blocks(content))
    # An appended event's author is a program.
    author = None if episode.event_type else (episode.author or "").strip() or None
    mentions = find_mentions(prose, episode.timestamp, in_code=episode.type == "code")
    # In order of worth, since the limit cuts from the end.
    entities = _distinct_entities(
        chain(
            [Mention(author, "person")] if author else [],
            metadata_mentions(episode.metadata),
            mentions,
            changed_files(episode.metadata),
            find_symbols(readable(code_blocks(content))) if episode.type != "document" else [],
            (Mention(claim.subject, "other") for claim in episode.claims),
        )
    )
    names = frozenset(fold(each.name) for each in chain(entities, mentions) if each.kind != "temporal")
    claims = _distinct_claims(_statements(episode, prose, Speaker(author, names)))
    if episode.type != "message":
        return Extraction(entities, claims)
    return Extraction(entities, claims, find_sentiment(prose), find_intent(prose))


def _statements(episode: Episode, prose: str, speaker: Speaker) -> Iterator[Statement]:
    if episode.type == "code":
        if speaker.author:
            yield from commit_statements(prose, speaker.author)
        # In the body of a commit, "we" is the program.
        speaker = Speaker(None, speaker.names, listed_only=True)
    for clause in asserted_clauses(prose, episode.timestamp):
        yield from find_statements(clause, speaker)


def _distinct_entities(mentions: Iterable[Mention]) -> list[Mention]:
    distinct: dict[object, Mention] = {}
    for mention in mentions:
        if 0 < len(mention.name) <= LONGEST_NAME:
            distinct.setdefault((entity_key(mention.name), mention.first), mention)
        if len(distinct) == MOST_ENTITIES:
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
        if len(distinct) == MOST_CLAIMS:
            break
    return list(distinct.values())
