"""Combining an episode's extraction by an earlier release with that by today's rules."""

from dataclasses import replace

from erstwhile.extraction.lexicon import NAMES, claim_key, entity_key
from erstwhile.extraction.rules import MAX_CLAIMS, MAX_ENTITIES
from erstwhile.text.terms import fold
from erstwhile.types.episodes import Extraction, Mention


def combine(earlier: Extraction, by_rules: Extraction) -> Extraction:
    """Keeps all that was found earlier, because an extraction doesn't record which parts a language model found."""
    kept = {_key(mention): mention for mention in earlier.entities if not _has_default_kind(mention)}
    entities = [kept.get(_key(mention), mention) for mention in by_rules.entities]
    found, known = set(map(_key, entities)), set(map(_key, earlier.entities))
    entities += [mention for mention in earlier.entities if _key(mention) not in found]
    if len(entities) > MAX_ENTITIES:
        entities.sort(key=lambda mention: _key(mention) not in known)
    claims = {claim_key(claim): claim for claim in earlier.claims}
    claims |= {claim_key(claim): claim for claim in by_rules.claims if claim_key(claim) not in claims}
    return replace(
        by_rules, entities=list(dict.fromkeys(entities))[:MAX_ENTITIES], claims=list(claims.values())[:MAX_CLAIMS]
    )


def _key(mention: Mention) -> object:
    return entity_key(mention.name), mention.first


def _has_default_kind(mention: Mention) -> bool:
    """Whether its kind is unknown or is the one in the word list, so that today's rules may know better."""
    listed = NAMES.get(fold(mention.name))
    return mention.kind in ("other", listed and listed.kind)
