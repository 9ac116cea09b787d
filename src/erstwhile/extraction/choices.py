"""The claims that link a decision's deciders to the options that they chose and rejected."""

import re
from collections.abc import Iterator, Sequence

from erstwhile.extraction.assertions.decisions import is_accepted
from erstwhile.extraction.claims import Statement, sentences
from erstwhile.extraction.entities import field_names, option_mention
from erstwhile.extraction.lexicon import entity_key
from erstwhile.text.terms import fold
from erstwhile.types import conventions
from erstwhile.types.episodes import Episode, Mention

# These decisions were made, although they no longer hold.
_FORMERLY_ACCEPTED = ("supersed", "superced", "deprecated", "obsolete", "replaced")
_CHOOSING = re.compile(
    r"(?i)^(?:(?:we|i|the team)(?:'ll|'ve| will| have| has)? |decision: )?(?:(?:decided|agreed|chose) to )?"
    r"(?:use|adopt(?:ed)?|cho(?:o?se|sen)|pick(?:ed)?|select(?:ed)?|(?:go|going|went) with|(?:decided|settled) on) "
)
_INSTEAD = re.compile(r"(?i) (?:over|instead of|rather than) ")
_BETWEEN_OPTIONS = re.compile(r"(?:, ?| )(?:(?:and|or) )?")
# A longer text is a record with sections, whose importer has put its options in the metadata.
_MAX_CHARACTERS = 1000


def choice_statements(decision: Episode, prose: str, mentions: Sequence[Mention]) -> Iterator[Statement]:
    """The options are those in the metadata, or else those of a sentence such as "We chose Vue over React"."""
    status = fold(conventions.first_text(decision, "status") or "")
    if not (is_accepted(decision) or status.startswith(_FORMERLY_ACCEPTED)):
        return
    chosen, others = (
        [option_mention(name).name for name in field_names(decision.metadata.get(field))]
        for field in ("chosen", "alternatives_considered")
    )
    if not chosen and len(prose) <= _MAX_CHARACTERS:
        names = [*others, *(mention.name for mention in mentions if mention.kind not in ("temporal", "person"))]
        chosen, rejected = _stated_options(prose, names)
        others += rejected
    others = [name for name in others if entity_key(name) not in map(entity_key, chosen)]
    deciders = [name.removeprefix("@") for name in field_names(decision.metadata.get("decided_by"))]
    # Whoever committed a record may only have written it down.
    if not deciders and decision.author and decision.origin != "imported":
        deciders = [decision.author]
    yield from (Statement(decider, "chose", option) for decider in deciders for option in chosen)
    # If the choice is unknown, it may be any of the alternatives.
    verb = "rejected" if chosen else "considered"
    yield from (Statement(decider, verb, option) for option in others for decider in deciders)
    yield from (Statement(option, "chosen over", other) for option in chosen for other in others)


def _stated_options(prose: str, names: Sequence[str]) -> tuple[list[str], list[str]]:
    for sentence in map(str.strip, sentences(prose)):
        if (choosing := _CHOOSING.match(sentence)) and not sentence.endswith("?"):
            winners, *losers = _INSTEAD.split(sentence[choosing.end() :], maxsplit=1)
            if chosen := _leading_names(winners, names):
                return chosen, _leading_names("".join(losers), names)
    return [], []


def _leading_names(text: str, names: Sequence[str]) -> list[str]:
    """The names in the list that a text starts with."""
    found: list[str] = []
    while name := max((name for name in names if re.match(rf"{re.escape(name)}(?![\w'-])", text)), key=len, default=""):
        found.append(name)
        separator = _BETWEEN_OPTIONS.match(text, len(name))
        text = text[separator.end() :] if separator and separator[0] != " " else ""
    return found
