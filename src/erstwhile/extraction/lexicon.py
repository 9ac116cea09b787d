"""The word lists, the normal form of a name, and the topics that a name belongs to."""

import re
from dataclasses import dataclass
from importlib.resources import files
from typing import cast

from erstwhile.text.terms import fold, index_terms
from erstwhile.types.episodes import Claim, EntityKind, Mention


def list_lines(name: str) -> list[str]:
    """The lines of a list, without its comments."""
    lines = files(__package__).joinpath("lists").joinpath(f"{name}.txt").read_text("utf-8").splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def sections(name: str) -> dict[str, list[str]]:
    """The comma-separated entries under each [heading] of a list."""
    return parse_sections("\n".join(list_lines(name)))


def parse_sections(text: str) -> dict[str, list[str]]:
    by_heading: dict[str, list[str]] = {}
    for line in (line for line in text.splitlines() if line and not line.startswith("#")):
        if line.startswith("["):
            entries = by_heading[line.strip("[]")] = []
        else:
            entries += line.split(", ")
    return by_heading


@dataclass(frozen=True)
class KnownName:
    kind: EntityKind
    usual_spelling: str
    # Also an ordinary word, as "rust" and "mark" are.
    ambiguous: bool


NAMES = {
    spelling.rstrip("?"): KnownName(cast(EntityKind, kind), entry.split("=")[0].rstrip("?"), spelling.endswith("?"))
    for kind, entries in sections("names").items()
    for entry in entries
    for spelling in entry.split("=")
}
# Every known extension, with its language if it has one.
EXTENSIONS = {
    extension: None if language == "none" else language
    for language, extensions in sections("extensions").items()
    for extension in extensions
}
NOUNS = {section: frozenset(words) for section, words in sections("nouns").items()}
GRAMMAR = {section: frozenset(words) for section, words in sections("grammar").items()}
# For each section, a mapping from each wording to its predicate.
VERBS = {
    section: {wording: entry.split("=")[0] for entry in entries for wording in entry.split("=")}
    for section, entries in sections("verbs").items()
}

_CLOSED = ("determiners", "pronouns", "prepositions", "conjunctions", "auxiliaries", "adverbs", "interjections")
FUNCTION_WORDS = frozenset(word for section in _CLOSED for word in GRAMMAR[section])
VERB_FORMS = frozenset(
    form
    for section, verbs in VERBS.items()
    if section != "irregular"
    for verb in (wording.split()[0] for wording in verbs)
    for form in (verb, f"{verb}s", f"{verb}es", f"{verb.removesuffix('e')}ing", f"{verb}{verb[-1]}ing")
).union(VERBS["irregular"].values())
# Words that a capital letter alone doesn't turn into a name.
ORDINARY_WORDS = FUNCTION_WORDS.union(
    VERB_FORMS,
    NOUNS["vague"],
    *(GRAMMAR[section] for section in ("adjectives", "subjects", "nationalities", "calendar")),
)


_POSSESSIVE = re.compile(r"(?<=\w)'s$|(?<=s)'$")
# A separator between digits stays, or "1-12" and "11-2" would merge.
_SEPARATOR = re.compile(r"(?<!\d)[ _-]|[ _-](?!\d)")
_VERSION = re.compile(r"v?(\d+(?:\.\w+)+(?:[-+][\w.]+)?)")
_ALIASES = {_SEPARATOR.sub("", name): _SEPARATOR.sub("", known.usual_spelling) for name, known in NAMES.items()}

_GENERIC_FOLDERS = frozenset(
    {"src", "lib", "app", "apps", "pkg", "test", "tests", "spec", "main", "internal", "docs", "utils", "common", "."}
)


def entity_key(name: str) -> str:
    """One key for "@Zoë's" and "zoe", or "k8s" and "Kubernetes". Paths and versions keep their punctuation."""
    plain = " ".join(fold(name).replace("’", "'").split())
    bare = _POSSESSIVE.sub("", plain.removeprefix("@").removeprefix("the ").removesuffix("()"))
    joined = _SEPARATOR.sub("", bare)
    if joined in _ALIASES:
        return _ALIASES[joined]
    if version := _VERSION.fullmatch(bare):
        return version[1]
    if "/" in bare or "\\" in bare or ("." in bare and bare.rpartition(".")[2] in EXTENSIONS):
        return bare.replace("\\", "/").removeprefix("./") or bare
    return joined or plain


def claim_key(claim: Claim) -> tuple[str, str, str]:
    return entity_key(claim.subject), fold(claim.predicate), entity_key(claim.object)


def topic(mention: Mention) -> str:
    """One topic for "billing page", "billing service", `src/billing/tax.py` and the repository `shop/billing`."""
    parts = mention.name.replace("\\", "/").split("/")
    if mention.kind == "feature":
        word = mention.name.rpartition(" ")[0] or mention.name
    elif mention.kind == "file" and (folders := [part for part in parts[:-1] if part.lower() not in _GENERIC_FOLDERS]):
        word = folders[-1]
    elif mention.kind == "other":
        word = parts[-1]
    else:
        return entity_key(mention.name)
    return " ".join(index_terms(word.replace("-", " ").replace("_", " "))) or entity_key(mention.name)
