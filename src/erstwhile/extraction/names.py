"""The normal form under which the spellings of one name merge."""

import re

from erstwhile.extraction.lexicon import EXTENSIONS, NAMES
from erstwhile.model.episodes import Claim
from erstwhile.text.terms import fold

_POSSESSIVE = re.compile(r"(?<=\w)'s$|(?<=s)'$")
# A separator between digits stays, or "1-12" and "11-2" would merge.
_SEPARATOR = re.compile(r"(?<!\d)[ _-]|[ _-](?!\d)")
_VERSION = re.compile(r"v?(\d+(?:\.\w+)+(?:[-+][\w.]+)?)")
_ALIASES = {_SEPARATOR.sub("", name): _SEPARATOR.sub("", known.usual_spelling) for name, known in NAMES.items()}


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
