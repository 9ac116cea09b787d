"""Entities that their shape gives away: handles, tickets, files, versions and identifiers."""

import re
from collections.abc import Iterator

from erstwhile.extraction.lexicon import EXTENSIONS, FUNCTION_WORDS, GRAMMAR, NAMES
from erstwhile.extraction.words import Named
from erstwhile.model.extraction import EntityKind

_TOKEN = re.compile(r"(?:--|~/|\.{1,2}/|[@#./])?\w(?:[\w./+#-]|::|(?<=\w)\\(?=\w))*(?<![./-])")
_HANDLE = re.compile(r"@[^\W\d][\w.-]+")
_NOT_HANDLES = frozenset({"@here", "@channel", "@everyone", "@all", "@param", "@return", "@returns", "@since"})
_NUMBERED = re.compile(r"(?:[\w./-]*[^\W\d])?#[1-9]\d{0,6}")
_TICKET = re.compile(r"([A-Z][A-Z0-9]{1,11})-\d{1,7}(?:-\d{3,7})?|GHSA(?:-\w{4}){3}")
_TICKET_CUE = re.compile(r"\b(?:bug|issue|pr|ticket|pull request):? $", re.IGNORECASE)
_VERSION = re.compile(r"[vV]?\d{1,4}(?:\.(?:\d{1,4}|x)){1,2}(?:-?(?:rc|alpha|beta|dev|pre|[ab])\.?\d{0,3})?")
_VERSION_CUE = re.compile(r"\b(?:version|released?|(?:bump|upgrad|updat)\w*(?: \S+)? to|since) $", re.IGNORECASE)
_LAST_WORD = re.compile(r"([\w.+#-]+) (?:[<>]=? ?)?$")
_DOTFILE = re.compile(r"\.(?:\w+(?:ignore|rc|config|attributes|modules)|env|mailmap)")
_ROOTED = re.compile(r"(?:~|\.{1,2})/.+|/(?:etc|usr|var|dev|proc|sys|tmp|home|opt|bin|lib)/.+|(?:src|docs|tests)/.+/.+")
_FLAG = re.compile(r"--[a-z][\w-]+")
_SYMBOL = re.compile(r"[A-Za-z_]\w*(?:(?:\.|::)[A-Za-z_]\w*)*", re.ASCII)
_CODE_LIKE = re.compile(r"[A-Za-z0-9]_+[A-Za-z0-9]|^__?[A-Za-z]{2}|::|^[a-z]{2,}[A-Z][a-z]")
_HYPHENATED = re.compile(r"[a-z]+(?:[-/.][a-z]+)+")
_HUMP = re.compile(r"[A-Z][a-z]+")
_CLASS_ENDING = re.compile(r"[a-z](?:Error|Exception|Service|Controller|Handler|Factory|Client|Manager|Config|Test)$")


def find_shapes(text: str, in_code: bool) -> Iterator[Named]:
    """`in_code` says that the text is about source code, where a word with two humps is a symbol."""
    for match in _TOKEN.finditer(text):
        token, (start, end) = match[0], match.span()
        quoted = text[start - 1 : start] == "`" == text[end : end + 1]
        called = text.startswith("()", end)
        if token.isalpha() and token[1:].islower() and not (quoted or called or token in GRAMMAR["bare_files"]):
            continue
        if token.lower() in NAMES and not called:
            continue
        kind = _by_punctuation(token) or _number(token, text[max(0, start - 40) : start])
        if not kind and _is_symbol(token, quoted or called, in_code):
            kind = "identifier"
        if kind:
            yield Named(start, end, kind)


def _by_punctuation(token: str) -> EntityKind | None:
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
    if name in GRAMMAR["bare_files"] or _DOTFILE.fullmatch(name) or _ROOTED.fullmatch(token):
        return True
    # "done.so" is a missing space, and "console.log" is a call.
    if extension in ("in", "so", "am", "go", "log", "env", "build") and token.replace(".", "", 1).isalpha():
        return stem in ("Makefile", "configure", "meson", "main") or (extension == "log" and stem != "console")
    return extension in EXTENSIONS and bool(stem) and not stem.isdigit()


def _number(token: str, before: str) -> EntityKind | None:
    if _NUMBERED.fullmatch(token):
        # "#1" is more often a rank.
        return "ticket" if len(token) > 2 or _TICKET_CUE.search(before) else None
    if token.isdecimal():
        return "ticket" if len(token) > 2 and _TICKET_CUE.search(before) else None
    if not _VERSION.fullmatch(token):
        return None
    if token[0] in "vV" or token.count(".") > 1 or _VERSION_CUE.search(before):
        return "version"
    known = NAMES.get(word[1].lower()) if (word := _LAST_WORD.search(before)) else None
    return "version" if known and known.kind in ("technology", "language") else None


def _is_symbol(token: str, marked: bool, in_code: bool) -> bool:
    if not _SYMBOL.fullmatch(token):
        return marked and bool(_HYPHENATED.fullmatch(token))
    if len(token) < 3 or token.lower() in FUNCTION_WORDS:
        return False
    if marked or _CODE_LIKE.search(token):
        return True
    humps = len(_HUMP.findall(token)) if "." not in token else 0
    return humps > 2 or (humps == 2 and (bool(_CLASS_ENDING.search(token)) or (in_code and token[:2] != "Mc")))
