"""Extraction by a language model, merged with the result of the rules."""

from dataclasses import replace
from importlib.resources import files
from typing import get_args

from pydantic import BaseModel, field_validator

from erstwhile.extraction.lexicon import claim_key, entity_key
from erstwhile.extraction.rules import MAX_CLAIMS, MAX_ENTITIES
from erstwhile.text.json_text import compact_json
from erstwhile.text.masking import mask_start
from erstwhile.text.terms import STOP_WORDS, index_terms
from erstwhile.types.base import Name
from erstwhile.types.episodes import Claim, EntityKind, Episode, Extraction, Mention

_PROMPT = files(__package__).joinpath("prompt.txt").read_text("utf-8")
# This fits the context window of small local models. The rules read more.
_MAX_CHARACTERS = 6000


class FoundEntity(BaseModel):
    name: Name
    kind: EntityKind

    @field_validator("kind", mode="before")
    @classmethod
    def _known(cls, kind: object) -> object:
        return name if (name := str(kind).lower()) in get_args(EntityKind) else "other"


class FoundClaim(BaseModel):
    subject: Name
    predicate: Name
    object: Name
    exclusive: bool | None = None


class Findings(BaseModel):
    entities: list[FoundEntity]
    claims: list[FoundClaim]


def build_messages(episode: Episode) -> list[dict[str, str]]:
    record = {"type": episode.type, "author": episode.author, "content": mask_start(episode.content, _MAX_CHARACTERS)}
    return [{"role": "system", "content": _PROMPT}, {"role": "user", "content": compact_json(record)}]


def merge(episode: Episode, by_rules: Extraction, findings: Findings) -> Extraction:
    """Merges the two results. The model's kinds take priority, and names that aren't in the episode are dropped."""
    episode_terms = set(index_terms(f"{episode.author or ''}\n{episode.content[:_MAX_CHARACTERS]}"))

    def is_in_episode(name: str) -> bool:
        terms = set(index_terms(name)) - STOP_WORDS
        return bool(terms) and terms <= episode_terms

    entities = {(entity_key(mention.name), mention.first): mention for mention in by_rules.entities}
    for entity in findings.entities:
        # Only the rules can resolve a date phrase to days.
        if entity.kind != "temporal" and is_in_episode(entity.name):
            entities[entity_key(entity.name), None] = Mention(entity.name, entity.kind)
    model_claims = [
        Claim(
            subject=claim.subject,
            predicate=claim.predicate.lower(),
            object=claim.object,
            exclusive=claim.exclusive or None,
        )
        for claim in findings.claims
        if is_in_episode(claim.subject) and is_in_episode(claim.object)
    ]
    claims = {claim_key(claim): claim for claim in [*model_claims, *by_rules.claims]}
    return replace(by_rules, entities=list(entities.values())[:MAX_ENTITIES], claims=list(claims.values())[:MAX_CLAIMS])
