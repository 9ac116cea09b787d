"""The built-in extractor of entities and claims."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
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
from erstwhile.types.episodes import Claim, Episode, Extraction, Mention

# One text may use a name for both of these kinds: "Julia wrote it in Julia".
_NAMESAKES = [{"person", kind} for kind in ("language", "technology", "place")]

MAX_CHARACTERS = 200_000
MAX_ENTITIES = 100
MAX_CLAIMS = 50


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
    return Extraction(entities, claims)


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
