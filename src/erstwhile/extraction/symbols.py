"""Entities that their format gives away: handles, tickets, versions, files and identifiers."""

import re
from collections.abc import Iterator

from erstwhile.extraction.lexicon import EXTENSIONS, FUNCTION_WORDS, GRAMMAR, NAMES, NOUNS
from erstwhile.extraction.morphology import is_common
from erstwhile.extraction.tokens import EntitySpan
from erstwhile.types.episodes import EntityKind

_CONTEXT_CHARACTERS = 40

_TOKEN = re.compile(
    r"(?:--|~/\.?|\.{1,2}/|\b[A-Z]:\\|[@#./]|(?<![^\s(\"'`])-(?=[A-Za-z]))?"
    r"\w(?:[\w./+#-]|::|(?<=\w-)>(?=\w)|(?<=\w)\\(?=\w))*(?<![./-])"
)
_HANDLE = re.compile(r"@[^\W\d][\w.-]+")
_NOT_HANDLES = frozenset({"@here", "@channel", "@everyone", "@all", "@param", "@return", "@returns", "@since"})
_DECORATED = re.compile(r"\(|\s*\n\s*(?:def|async def|class|public|private) \w+ ?[\w(:]| decorator")
_NUMBERED = re.compile(r"(?:[\w./-]*[^\W\d])?#[1-9]\d{0,6}|(?i:bug|bz|gh|pr|issue)-?\d{3,7}")
_TICKET = re.compile(r"([A-Z][A-Z0-9]{1,11})-\d{1,7}(?:-\d{3,7})?|GHSA(?:-\w{4}){3}")
_TICKET_CUE = re.compile(r"\b(?:bug|issue|pr|ticket|pull request):? $", re.IGNORECASE)
_VERSION = re.compile(
    r"[vVr]?\d{1,4}(?:\.(?:\d{1,4}|x)){1,2}(?:[-.]?(?:rc|alpha|beta|dev|pre|post|SNAPSHOT|[abp])\.?\d{0,3})?"
)
_VERSION_CUE = re.compile(
    r"(?:\b(?:version|released?|(?:bump|upgrad|updat)\w*(?: \S+){0,2} to|since)[\"':]{0,2} [\"']?|\w[=>~]=)$",
    re.IGNORECASE,
)
_LAST_WORD = re.compile(r"([\w.+#-]+) (?:[<>]=? ?)?$")
_DOTFILE = re.compile(r"\.(?:\w+(?:ignore|rc|config|attributes|modules|review|_profile)|env|mailmap|git|ssh)(?:/.+)?")
_ROOTED = re.compile(
    r"(?:~|\.{1,2})/.+|/(?:etc|usr|var|dev|proc|sys|tmp|home|opt|bin|sbin|lib|srv|mnt|run|root|Users|Library)/.+|/(?:etc|usr|var|tmp|proc)"
    r"|(?:src|docs|tests)/.+/.+|[A-Z]:\\.+"
)
_FLAG = re.compile(r"--[a-z][\w-]+")
_SHORT_FLAG = re.compile(r"-[A-Za-z][\w-]*")
_SYMBOL = re.compile(r"[A-Za-z_]\w*(?:(?:\.|::|->)[A-Za-z_]\w*)*", re.ASCII)
_CODE_LIKE = re.compile(r"[A-Za-z0-9]_+[A-Za-z0-9]|^__?[A-Za-z]{2}|::|->|^[a-z]{2,}[A-Z][a-z]")
_PREFIXED_CLASS = re.compile(r"[A-Z]{2,5}[a-z]{3,}\w*|[A-Za-z]*[a-z][A-Z]{2,}\w*")
_HYPHENATED = re.compile(r"[a-z][a-z0-9]*(?:[-/.][a-z0-9]+)+")
_CAMEL_CASE_WORD = re.compile(r"[A-Z][a-z]+")
_CLASS_ENDING = re.compile(
    r"[a-zA-Z](?:Error|Exception|Warning|Service|Controller|Handler|Factory|Client|Manager|Config|Test)$"
)
_ARGUMENTS = re.compile(r"\((?!e?s\)|\d[a-z]?\))| \(\)")
# The section of a manual page tells what it describes: "tar(1)", "open(2)", "fstab(5)".
_MANUAL_SECTION = re.compile(r"\(([1-8])\)")
_KIND_BY_SECTION: dict[str, EntityKind] = {"2": "identifier", "3": "identifier", "5": "file"}
_ELEMENTS = "|".join(sorted(NOUNS["code_elements"]))
_ELEMENT_AFTER = re.compile(rf"[\"']? (?:(?:env|environment|config|configuration|member) )?(?:{_ELEMENTS})\b")
_ELEMENT_BEFORE = re.compile(rf"\b(?:{_ELEMENTS}) [\"']?$")
_TOOL_WITH_DIGITS = re.compile(r"(?![a-f\d]+$)[a-z]{2,}\d{1,5}[a-z]*")
_LIBRARY = re.compile(r"lib[A-Z][A-Za-z0-9]+")
_NO_VOWEL = re.compile(r"[b-df-hj-np-tv-xz][b-df-hj-np-tv-xz\d]{1,5}")
_ADJECTIVE_ENDINGS = ("based", "only", "specific", "like", "style", "related", "compatible", "side", "level", "free")


def find_formatted(text: str, in_code: bool) -> Iterator[EntitySpan]:
    """`in_code` means that the text is about source code, where weaker signs of an identifier are enough."""
    for match in _TOKEN.finditer(text):
        token, (start, end) = match[0], match.span()
        is_word = token.isalpha() and (len(token) == 1 or token[1:].islower()) and token not in GRAMMAR["bare_files"]
        is_bare = text[end : end + 1] not in "`(\"'=@" and not text.startswith(" ()", end)
        if is_word and is_bare and (not in_code or is_common(token.lower())):
            continue
        before, after = text[max(0, start - _CONTEXT_CHARACTERS) : start], text[end : end + _CONTEXT_CHARACTERS]
        if token.lower() in NAMES and not after.startswith("()"):
            continue
        if token[0] == "@" and _DECORATED.match(after):
            yield EntitySpan(start, end, "identifier")
            continue
        kind = kind_by_punctuation(token) or _number(token, before, after, in_code)
        if kind := kind or _code_name(token, before, after, in_code):
            yield EntitySpan(start, end, kind)


def kind_by_punctuation(token: str) -> EntityKind | None:
    if token.startswith("@"):
        return "person" if _HANDLE.fullmatch(token) and token not in _NOT_HANDLES else None
    if ticket := _TICKET.fullmatch(token):
        return None if (ticket[1] or "").lower() in GRAMMAR["standards"] else "ticket"
    if _FLAG.fullmatch(token):
        return "identifier"
    return "file" if _is_file(token) else None


def _is_file(token: str) -> bool:
    name = token.rpartition("/")[2]
    stem, _, extension = name.rpartition(".")
    if name.partition(".")[0] in GRAMMAR["bare_files"] or _DOTFILE.fullmatch(token) or _DOTFILE.fullmatch(name):
        return True
    if _ROOTED.fullmatch(token):
        return True
    # "done.so" is a missing space, and "console.log" is a call.
    if extension in ("in", "so", "am", "go", "log", "env", "build") and token.replace(".", "", 1).isalpha():
        if extension in ("go", "log"):
            return stem != "console" and (extension == "log" or stem == "main" or not is_common(stem.lower()))
        return stem in ("configure", "meson", "MANIFEST", "requirements")
    if extension in ("template", "tmpl", "example", "sample", "bak", "orig", "j2"):
        extension = stem.rpartition(".")[2] if "." in stem else ""
    return extension in EXTENSIONS and bool(stem) and not stem.isdigit()


def _number(token: str, before: str, after: str, in_code: bool) -> EntityKind | None:
    if _NUMBERED.fullmatch(token):
        if token.partition("#")[0].lower() in GRAMMAR["standards"]:
            return "technology"
        # "#1" is more often a rank.
        return "ticket" if len(token) > 2 or _TICKET_CUE.search(before) else None
    if token.isdecimal():
        return "ticket" if len(token) > 2 and _TICKET_CUE.search(before) else None
    if not _VERSION.fullmatch(token):
        return None
    if not token.replace(".", "", 1).isdecimal() or _VERSION_CUE.search(before) or after.startswith(" release"):
        return "version"
    name = word[1].lower() if (word := _LAST_WORD.search(before)) else ""
    is_software = name in NAMES and NAMES[name].kind in ("technology", "language")
    return "version" if is_software or (in_code and name[:1].isalpha() and not is_common(name)) else None


def _code_name(token: str, before: str, after: str, in_code: bool) -> EntityKind | None:
    lower = token.lower()
    if in_code and _SHORT_FLAG.fullmatch(token):
        return "identifier"
    if len(token) < 3 or lower in FUNCTION_WORDS:
        return None
    if (section := _MANUAL_SECTION.match(after)) and token.islower() and (in_code or not is_common(lower)):
        return _KIND_BY_SECTION.get(section[1], "technology")
    # In some projects "kim@" is a handle.
    if in_code and token.isalpha() and after[:1] == "@" and not after[1:2].isalnum():
        return "person"
    if _LIBRARY.fullmatch(token):
        return "technology"
    is_symbol = bool(_SYMBOL.fullmatch(token))
    if not is_symbol and not _HYPHENATED.fullmatch(token):
        return None
    if (before.endswith("`") and after.startswith("`")) or (in_code and token in GRAMMAR["standard_functions"]):
        return "identifier"
    if is_symbol and (_has_code_syntax(token, before, after, in_code) or _is_compound(token, in_code)):
        return "identifier"
    if "." in token or "/" in token or lower in GRAMMAR["abbreviations"] or lower in GRAMMAR["keywords"]:
        return None
    is_quoted = before[-1:] in ("'", '"') and after[:1] == before[-1:]
    is_unusual = token.isupper() or "-" in token or (len(token) > 4 and not is_common(lower))
    if (is_quoted or (in_code and is_unusual)) and (_ELEMENT_AFTER.match(after) or _ELEMENT_BEFORE.search(before)):
        return "identifier"
    return _program(token, in_code) or ("identifier" if in_code and is_quoted and token.islower() else None)


def _has_code_syntax(token: str, before: str, after: str, in_code: bool) -> bool:
    """Whether the token is called, assigned to or expanded, as in "open(path)", "LANG=C" and "$HOME"."""
    if token.lower() in GRAMMAR["keywords"]:
        return after.startswith("()")
    if _ARGUMENTS.match(after):
        return in_code or after.startswith("()") or "." in token
    is_assigned = after[:1] == "=" and after[1:2] != "=" and (in_code or token.isupper())
    return is_assigned or (token.isupper() and before.endswith(("$", "${")))


def _is_compound(token: str, in_code: bool) -> bool:
    """Whether the token joins words as only code does."""
    if _CODE_LIKE.search(token):
        return True
    if "." in token:
        first, *_, last = parts = token.split(".")
        # A host name, an abbreviation, or two sentences with no space between them.
        if last in GRAMMAR["domains"] or min(map(len, parts)) < 2 or first.lower() in FUNCTION_WORDS:
            return False
        is_prose = len(parts) == 2 and (last.lower() in FUNCTION_WORDS or (last.istitle() and not in_code))
        return not is_prose
    camel_words = len(_CAMEL_CASE_WORD.findall(token))
    if camel_words > 2 or (camel_words and _CLASS_ENDING.search(token)):
        return True
    return in_code and token[:2] != "Mc" and (camel_words == 2 or bool(_PREFIXED_CLASS.fullmatch(token)))


def _program(token: str, in_code: bool) -> EntityKind | None:
    """The kind of a name such as "auth-service", "docker-slim" or "log4net"."""
    first, *rest = token.split("-")
    if not rest:
        return "technology" if in_code and _TOOL_WITH_DIGITS.fullmatch(token) else None
    if rest[-1] in NOUNS["feature"] and first not in FUNCTION_WORDS and first not in ("self", "non", "multi", "full"):
        return "feature"
    known = NAMES.get(first)
    is_tool = known and known.kind in ("technology", "language") and not known.ambiguous
    # In "gdk-pixbuf", the part that can't be pronounced is an abbreviation.
    is_tool = is_tool or (in_code and not known and bool(_NO_VOWEL.fullmatch(first)))
    is_adjective = rest[-1] in _ADJECTIVE_ENDINGS or rest[-1].endswith("ed")
    return "technology" if is_tool and not is_adjective and rest[-1].isalpha() else None
