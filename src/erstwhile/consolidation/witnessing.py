"""Which of an episode's claims count as evidence."""

import re

from erstwhile.extraction import rules
from erstwhile.extraction.names import claim_key
from erstwhile.model.episodes import Claim, LogEntry
from erstwhile.model.extraction import Extraction
from erstwhile.model.traces import is_trace

_NEVER_A_WITNESS = ("system", "developer", "tool")
# What a program put into a conversation: our own hits, blocks of context, and the turns of a system or a model.
_ECHO = re.compile(
    r"^\W{0,4}(?:ep|fact|comp|plan|lesson)_[0-9a-f]{16,} .*"
    r"|<(?P<tag>system[\w-]{0,20}|(?:recalled|relevant)[\w-]{0,20}|memor(?:y|ies)|context|erstwhile[\w-]{0,20})\b"
    r"(?s:.*?)(?:</(?P=tag)>|\Z)"
    r"|^\W{0,4}(?:system(?: prompt)?|assistant|recalled|memories|stored text, quoted"
    r"|(?:recalled|relevant|retrieved|known) (?:context|memor(?:y|ies)|facts?))[^\w\n]{0,3}(?:[:\]]|$)"
    r".*(?:\n(?!\W{0,4}(?:user|human)\W|[ \t]*$).*)*",
    re.IGNORECASE | re.MULTILINE,
)


def claims_of(entry: LogEntry, found: Extraction | None) -> list[Claim]:
    """The stated claims if there are any, since the caller has then done the extraction. Else those that were found.

    What was recalled into a conversation must not come back as new support, so a trace gives none.
    """
    if is_trace(entry) or entry.origin == "run" or not (entry.claims or _speaks_for_itself(entry)):
        return []
    extracted = (found or rules.extract(entry)).claims
    if entry.claims:
        return [_with_exclusivity(claim, extracted) for claim in entry.claims]
    own_words = _ECHO.sub("", entry.content[: rules.MOST_CHARACTERS]) if extracted else ""
    if extracted and len(own_words) < len(entry.content[: rules.MOST_CHARACTERS]):
        return rules.extract(entry.model_copy(update={"content": own_words})).claims
    return extracted


def _speaks_for_itself(entry: LogEntry) -> bool:
    role, author = str(entry.metadata.get("role", "")).lower(), (entry.author or "").lower()
    is_models_turn = role == "assistant" or (author == "assistant" and entry.type == "message")
    return not (is_models_turn or role in _NEVER_A_WITNESS or (entry.type == "message" and author in _NEVER_A_WITNESS))


def _with_exclusivity(claim: Claim, extracted: list[Claim]) -> Claim:
    """A claim that doesn't say whether it is exclusive is so if the text's own wording is."""
    subject, _, value = claim_key(claim)
    is_implied = any(one.exclusive and claim_key(one)[::2] == (subject, value) for one in extracted)
    return claim.model_copy(update={"exclusive": True}) if claim.exclusive is None and is_implied else claim
