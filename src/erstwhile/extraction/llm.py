"""Extraction by a language model, added to what the rules found."""

from dataclasses import replace
from importlib.resources import files
from typing import get_args

from pydantic import BaseModel, field_validator

from erstwhile.extraction.lexicon import claim_key, entity_key
from erstwhile.extraction.rules import MOST_CLAIMS, MOST_ENTITIES
from erstwhile.text.masking import mask_start
from erstwhile.text.passages import compact_json
from erstwhile.text.terms import STOP_WORDS, index_terms
from erstwhile.types.base import Name
from erstwhile.types.episodes import Claim, EntityKind, Episode, Extraction, Mention

_PROMPT = files(__package__).joinpath("prompt.txt").read_text("utf-8")
# This fits the context of small local models. The rules read further.
_CHARACTERS = 6000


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


def request(episode: Episode) -> list[dict[str, str]]:
    record = {"type": episode.type, "author": episode.author, "content": mask_start(episode.content, _CHARACTERS)}
    return [{"role": "system", "content": _PROMPT}, {"role": "user", "content": compact_json(record)}]


def merged(episode: Episode, by_rules: Extraction, findings: Findings) -> Extraction:
    """The model's findings join the rules', and its kinds win. A name that the episode doesn't hold is dropped."""
    said = set(index_terms(f"{episode.author or ''}\n{episode.content[:_CHARACTERS]}"))

    def is_said(name: str) -> bool:
        terms = set(index_terms(name)) - STOP_WORDS
        return bool(terms) and terms <= said

    entities = {(entity_key(mention.name), mention.first): mention for mention in by_rules.entities}
    for found in findings.entities:
        # Only the rules can tell which days a phrase means.
        if found.kind != "temporal" and is_said(found.name):
            entities[entity_key(found.name), None] = Mention(found.name, found.kind)
    stated = [
        Claim(subject=one.subject, predicate=one.predicate.lower(), object=one.object, exclusive=one.exclusive or None)
        for one in findings.claims
        if is_said(one.subject) and is_said(one.object)
    ]
    claims = {claim_key(claim): claim for claim in [*stated, *by_rules.claims]}
    return replace(
        by_rules, entities=list(entities.values())[:MOST_ENTITIES], claims=list(claims.values())[:MOST_CLAIMS]
    )
