"""The word lists, loaded once."""

from dataclasses import dataclass
from importlib.resources import files
from typing import cast

from erstwhile.model.extraction import EntityKind


def _sections(name: str) -> dict[str, list[str]]:
    """The comma-separated entries under each [heading] of a list."""
    sections: dict[str, list[str]] = {}
    for line in files(__package__).joinpath("lists").joinpath(f"{name}.txt").read_text("utf-8").splitlines():
        if line.startswith("["):
            entries = sections[line.strip("[]")] = []
        elif line and not line.startswith("#"):
            entries += line.split(", ")
    return sections


@dataclass(frozen=True)
class KnownName:
    kind: EntityKind
    usual_spelling: str
    # Also an ordinary word, as "rust" and "mark" are.
    ambiguous: bool


NAMES = {
    spelling.rstrip("?"): KnownName(cast(EntityKind, kind), entry.split("=")[0].rstrip("?"), spelling.endswith("?"))
    for kind, entries in _sections("names").items()
    for entry in entries
    for spelling in entry.split("=")
}
# Every known extension, with its language if it has one.
EXTENSIONS = {
    extension: None if language == "none" else language
    for language, extensions in _sections("extensions").items()
    for extension in extensions
}
NOUNS = {section: frozenset(words) for section, words in _sections("nouns").items()}
GRAMMAR = {section: frozenset(words) for section, words in _sections("grammar").items()}
# In each section, every wording with the predicate that it stands for.
VERBS = {
    section: {wording: entry.split("=")[0] for entry in entries for wording in entry.split("=")}
    for section, entries in _sections("verbs").items()
}

_CLOSED = ("determiners", "pronouns", "prepositions", "conjunctions", "auxiliaries", "adverbs", "interjections")
FUNCTION_WORDS = frozenset(word for section in _CLOSED for word in GRAMMAR[section])
VERB_FORMS = frozenset(
    form
    for verbs in VERBS.values()
    for verb in (wording.split()[0] for wording in verbs)
    for form in (verb, f"{verb}s", f"{verb}es", f"{verb.removesuffix('e')}ing", f"{verb}{verb[-1]}ing")
)
# Words that a capital letter alone doesn't turn into a name.
ORDINARY_WORDS = FUNCTION_WORDS.union(
    VERB_FORMS, NOUNS["vague"], *(GRAMMAR[each] for each in ("adjectives", "subjects", "nationalities", "calendar"))
)
