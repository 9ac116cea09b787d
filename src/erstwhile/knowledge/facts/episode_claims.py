"""The claims that one episode makes: those given with it, those of its decision, and those in its text."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from itertools import islice

from pydantic import ValidationError

from erstwhile.extraction import rules
from erstwhile.extraction.assertions import decisions
from erstwhile.extraction.assertions.finder import TEAM, Assertion, find_assertions, find_remarks
from erstwhile.extraction.lexicon import claim_key, entity_key
from erstwhile.extraction.morphology import is_verb
from erstwhile.extraction.personal_claims import ATTEMPT
from erstwhile.extraction.phrases import has, plain
from erstwhile.extraction.speakers import is_user_turn, role_of
from erstwhile.extraction.tokens import strip_markup, without_code_blocks
from erstwhile.records import registry
from erstwhile.text.masking import mask_start
from erstwhile.types import conventions
from erstwhile.types.base import MAX_NAME_LENGTH
from erstwhile.types.episodes import Claim, Extraction, LogEntry
from erstwhile.types.knowledge import DecisionLinks, FactEvidence

# Text that a program inserted into a conversation: recalled hits, context blocks, and system or model turns.
_ECHO = (
    r"^\W{0,4}ID_PREFIX_[0-9a-f]{16,} .*"
    r"|<(?P<tag>system[\w-]{0,20}|(?:recalled|relevant)[\w-]{0,20}|memor(?:y|ies)|context|erstwhile[\w-]{0,20})\b"
    r"(?s:.*?)(?:</(?P=tag)>|\Z)"
    r"|^\W{0,4}(?:system(?: prompt)?|assistant|recalled|memories|stored text, quoted"
    r"|(?:recalled|relevant|retrieved|known) (?:context|memor(?:y|ies)|facts?))[^\w\n]{0,3}(?:[:\]]|$)"
    r".*(?:\n(?!\W{0,4}(?:user|human)\W|[ \t]*$).*)*"
)
# A ticket describes a fault or a wish, and a commit message often describes the behaviour that it removes.
_ASSERTING_TYPES = ("message", "document", "observation")
# Slack's subtypes for what bots post, and for its own notices.
_NOTICE = re.compile(r"(?:bot|channel|group|reminder)_\w+|(?:un)?pinned_item")
_MAX_REMARKS = 5
_MAX_ASSERTING_CHARACTERS = 20_000


class Remark(FactEvidence):
    """A sentence that makes no claim of its own, and counts only if it is found to repeat or end one."""


@cache
def _echo_pattern() -> re.Pattern[str]:
    # Compiled on first use, when every kind has been registered.
    return re.compile(_ECHO.replace("ID_PREFIX", registry.id_prefixes()), re.IGNORECASE | re.MULTILINE)


def claims_of(entry: LogEntry, extraction: Extraction | None) -> list[FactEvidence]:
    """The stated claims if there are any, since the caller has then done the extraction. Otherwise the extracted ones.

    Text that was recalled into a conversation must not count as new support, so a trace gives no claims.
    """
    if entry.record_kind == "trace" or entry.origin == "run" or not (entry.claims or role_of(entry) in (None, "user")):
        return []
    if _is_notice(entry) and not entry.claims:
        return []
    extracted = (extraction or rules.extract(entry)).claims
    if entry.claims:
        return [FactEvidence(**vars(_with_exclusivity(claim, extracted))) for claim in entry.claims]
    text = _echo_pattern().sub("", entry.content[: rules.MAX_CHARACTERS])
    if extracted and len(text) < len(entry.content[: rules.MAX_CHARACTERS]):
        extracted = rules.extract(entry.model_copy(update={"content": text})).claims
    text = mask_start(text, _MAX_ASSERTING_CHARACTERS)
    if entry.type == "decision":
        # The rest of a decision describes the problem and the options that were rejected.
        return list(_decision_claims(entry, text, extracted))
    is_asserting = entry.type in _ASSERTING_TYPES and not entry.event_type
    prose = strip_markup(without_code_blocks(text)) if is_asserting else ""
    return [*_with_assertions(entry, extracted, prose), *_remarks(entry, prose)]


def _is_notice(entry: LogEntry) -> bool:
    """Whether a chat program wrote the message. Its wording is a template, so a repeat confirms nothing."""
    is_automatic = entry.metadata.get("bot_id") or _NOTICE.fullmatch(str(entry.metadata.get("subtype", "")))
    return entry.type == "message" and bool(is_automatic)


def _remarks(entry: LogEntry, prose: str) -> Iterator[Remark]:
    for remark in islice(find_remarks(prose), _MAX_REMARKS if entry.type == "message" else 0):
        if not ((is_user_turn(entry) and has("first_person", plain(remark))) or any(find_assertions(remark))):
            yield Remark(subject=TEAM, predicate="says", object=remark, sentence=remark)


def _with_exclusivity(claim: Claim, extracted: list[Claim]) -> Claim:
    """If a claim doesn't say whether it is exclusive, the wording of the text decides."""
    subject, _, value = claim_key(claim)
    is_implied = any(other.exclusive and claim_key(other)[::2] == (subject, value) for other in extracted)
    return claim.model_copy(update={"exclusive": True}) if claim.exclusive is None and is_implied else claim


def _with_assertions(entry: LogEntry, extracted: list[Claim], prose: str) -> list[FactEvidence]:
    """One claim for each assertion, which keeps the spelling of an extracted claim that was made by the same words."""
    remaining, found = list(extracted), []
    for assertion in islice(find_assertions(prose), rules.MAX_CLAIMS):
        # What users say about themselves is for their profile.
        if is_user_turn(entry) and has("first_person", plain(assertion.sentence)):
            continue
        # A document's general remarks hold only within their section.
        if entry.type == "document" and not assertion.has_value:
            continue
        same = [claim for claim in remaining if _is_made_by(claim, assertion, entry.author)]
        remaining = [claim for claim in remaining if claim not in same]
        with suppress(ValidationError):
            found.append(claim_of(assertion, next((claim for claim in same if claim.subject != entry.author), None)))
    # An attempt is mostly the task at hand, and nothing would end its fact when the task is done.
    return [*found, *(FactEvidence(**vars(claim)) for claim in remaining if not claim.predicate.startswith(ATTEMPT))]


def _is_made_by(claim: Claim, assertion: Assertion, author: str | None) -> bool:
    sentence = assertion.sentence.lower()
    # The rules take "we" for the author.
    has_subject = claim.subject.lower() in sentence or (claim.subject == author and bool(assertion.frame.agent))
    return has_subject and claim.object.lower() in sentence


def claim_of(assertion: Assertion, extracted: Claim | None) -> FactEvidence:
    subject, predicate, value = assertion.triple
    frame = assertion.frame
    # An extracted claim that leaves out a part of the sentence would merge with claims that differ in that part.
    if extracted and (extracted.exclusive or entity_key(extracted.object) == entity_key(value)):
        fields = vars(extracted)
    else:
        fields = {"subject": subject, "predicate": predicate, "object": value}
    return FactEvidence(**fields, sentence=assertion.sentence, replaces=frame.tells_change or frame.is_negative or None)


def _decision_claims(entry: LogEntry, text: str, extracted: list[Claim]) -> Iterator[FactEvidence]:
    if not decisions.is_accepted(entry):
        return
    title, outcome = decisions.title_of(entry, text), decisions.outcome_of(text)
    # A title such as "Use RDS for databases" is a decision by itself.
    if not (outcome or is_verb(title.lower().partition(" ")[0])):
        return
    links = DecisionLinks(
        names=conventions.decision_names(entry), supersedes=conventions.decision_names(entry, "supersedes")
    )
    sentence = f"{title}: {outcome}" if title and outcome and title.lower() not in outcome.lower() else outcome or title
    fields = {"subject": title or TEAM, "predicate": "decided", "object": outcome or title}
    if not title and (asserted := _with_assertions(entry, extracted, outcome)[:1]) and asserted[0].sentence:
        fields = asserted[0].model_dump(include=set(Claim.model_fields), exclude_none=True)
    fields |= {name: fields[name][:MAX_NAME_LENGTH] for name in ("subject", "object")}
    yield FactEvidence.model_validate(fields | {"sentence": sentence, "decision": links, "replaces": True})
