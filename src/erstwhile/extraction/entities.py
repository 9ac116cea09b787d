"""The entities in a text and in an episode's metadata."""

import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from itertools import islice

from erstwhile.extraction.lexicon import EXTENSIONS, FUNCTION_WORDS, GRAMMAR, NAMES, NOUNS, ORDINARY_WORDS, VERB_FORMS
from erstwhile.extraction.proper_names import find_names
from erstwhile.extraction.tokens import EntitySpan, Word, blank_out, link_targets, page_name, split_words
from erstwhile.text.dates import find_dates
from erstwhile.text.terms import fold
from erstwhile.types.episodes import EntityKind, Mention

# Handles, tickets, versions, files and identifiers, recognised by their format.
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
_CAMEL_CASE_WORD = re.compile(r"[A-Z][a-z]+")
_CLASS_ENDING = re.compile(r"[a-z](?:Error|Exception|Service|Controller|Handler|Factory|Client|Manager|Config|Test)$")

# Features and events, recognised as noun phrases with a listed head noun.
_MAX_MODIFIERS = 2
_HEADS: dict[str, EntityKind] = {
    **dict.fromkeys(NOUNS["feature"], "feature"),
    **dict.fromkeys(NOUNS["event"] | NOUNS["lone_event"], "event"),
    "team": "organization",
}
_NOT_MODIFIERS = FUNCTION_WORDS | GRAMMAR["adjectives"] | (NOUNS["vague"] - NOUNS["occasions"] - {"support", "build"})
_DEFINITE = frozenset({"the", "our", "this", "that", "their", "your", "my", "his", "her"})
# After a head noun, these words end the phrase. Any other word continues it, as in "demo video".
_ENDS_PHRASE = FUNCTION_WORDS | VERB_FORMS | GRAMMAR["adjectives"]

# Metadata fields that name entities.
_MAX_FIELD_VALUES = 100
_FIELDS: dict[str, EntityKind] = {
    "ticket_id": "ticket",
    "decision_id": "ticket",
    "pr_number": "ticket",
    "assignee": "person",
    "decided_by": "person",
    "triggered_by": "person",
    "last_edited_by": "person",
    "repo": "other",
    "version": "version",
    "environment": "other",
    "service": "other",
    "component": "other",
    "sprint": "event",
    "chosen": "other",
    "alternatives_considered": "other",
    "links": "other",
    "aliases": "other",
}
_NAME_FIELDS = ("name", "displayName", "login", "path", "filename")


def _find_formatted(text: str, in_code: bool) -> Iterator[EntitySpan]:
    """`in_code` means that the text is about source code, where a two-word CamelCase name is an identifier."""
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
            yield EntitySpan(start, end, kind)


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
    camel_words = len(_CAMEL_CASE_WORD.findall(token)) if "." not in token else 0
    is_class_name = bool(_CLASS_ENDING.search(token)) or (in_code and token[:2] != "Mc")
    return camel_words > 2 or (camel_words == 2 and is_class_name)


def _find_phrases(words: list[Word], in_code: bool) -> Iterator[EntitySpan]:
    for index, head in enumerate(words):
        kind = _HEADS.get(head.folded)
        if not kind or (in_code and kind != "feature") or _continues(words[index + 1 : index + 2]):
            continue
        first = _first_modifier(words, index)
        modifiers = [word.folded for word in words[first:index]]
        if _is_specific(head.folded, kind, modifiers, _introducer(words, first)):
            yield EntitySpan(words[first].start, head.end, kind)


def _continues(following: list[Word]) -> bool:
    return any(
        word.joined and word.folded not in _ENDS_PHRASE and not word.folded.endswith(("ed", "ly", "'t"))
        for word in following
    )


def _first_modifier(words: list[Word], head: int) -> int:
    first = head
    while words[first].joined and head - first < _MAX_MODIFIERS:
        word = words[first - 1]
        if word.folded in _NOT_MODIFIERS or not word.text[0].isalpha() or "'" in word.text:
            break
        # Directly after a determiner, "import" is a noun.
        is_noun = word.joined and words[first - 2].folded in GRAMMAR["determiners"] - {"this", "that"}
        if word.folded.endswith(("ed", "ly")) and word.folded not in NOUNS["occasions"]:
            break
        if word.folded in VERB_FORMS and not is_noun and word.folded not in NOUNS["occasions"]:
            break
        first -= 1
    return first


def _introducer(words: list[Word], first: int) -> str:
    """The word before a phrase and its adjectives, or "" at the start of a clause."""
    for index in range(first, max(0, first - 3), -1):
        if not words[index].joined:
            break
        if words[index - 1].folded not in GRAMMAR["adjectives"]:
            return words[index - 1].folded
    return ""


def _is_specific(head: str, kind: EntityKind, modifiers: list[str], introducer: str) -> bool:
    if not modifiers:
        return head in NOUNS["lone_event"] and (introducer in _DEFINITE or introducer in ("a", "an", "at", "after"))
    if kind == "organization":
        return introducer == "the"
    if introducer in ("to", "i", "we", "you", "they") and modifiers[0] not in NOUNS["occasions"]:
        return False
    if introducer in GRAMMAR["auxiliaries"] or introducer in ("any", "every", "each", "no"):
        return False
    if kind == "feature":
        return modifiers[-1] not in NOUNS["not_software"] and introducer not in ("a", "an")
    return head not in NOUNS["narrow_event"] or modifiers[-1] in NOUNS["occasions"]


def metadata_mentions(metadata: Mapping[str, object]) -> Iterator[Mention]:
    for field, kind in _FIELDS.items():
        for name in _field_names(metadata.get(field)):
            if field == "pr_number" and name.isdecimal():
                yield Mention(f"#{name}", kind)
            elif field == "sprint" and name.isdecimal():
                yield Mention(f"Sprint {name}", kind)
            elif field in ("chosen", "alternatives_considered"):
                known = NAMES.get(name.lower())
                yield Mention(name, known.kind if known else "technology" if " " not in name else kind)
            elif field in ("links", "aliases"):
                yield from _page_mentions(name)
            else:
                yield Mention(name.removeprefix("@") if kind == "person" else name, kind)


def linked_mentions(text: str) -> Iterator[Mention]:
    """The targets of the wiki links in a text."""
    for target in link_targets(text):
        yield from _page_mentions(target)


def _page_mentions(target: str) -> Iterator[Mention]:
    """The thing that a page is about: "People/Imogen Varga.md#Calls" is about a person."""
    if "://" in target or not (name := page_name(target)):
        return
    known = NAMES.get(fold(name))
    kind = known.kind if known and not known.ambiguous else _by_punctuation(name)
    first, *rest = fold(name).split()
    if not kind and 0 < len(rest) < 3 and first in NAMES and NAMES[first].kind == "person":
        kind = "person" if name.istitle() and ORDINARY_WORDS.isdisjoint(rest) else None
    yield Mention(name, kind or "other")


def changed_files(metadata: Mapping[str, object]) -> Iterator[Mention]:
    """The languages of the changed files, then the files."""
    paths = [path for path in _field_names(metadata.get("files_changed")) if not path.isdecimal()]
    languages = (EXTENSIONS.get(path.rpartition(".")[2].lower()) for path in paths if "." in path)
    yield from (Mention(language, "language") for language in languages if language)
    yield from (Mention(path, "file") for path in paths)


def _field_names(value: object) -> Iterator[str]:
    """The names in a field whose value is a string, a number, an object with a name, or a list of those."""
    for item in islice(value, _MAX_FIELD_VALUES) if isinstance(value, list) else [value]:
        name = next((item[key] for key in _NAME_FIELDS if item.get(key)), None) if isinstance(item, dict) else item
        if isinstance(name, str) and name.strip():
            yield name.strip()
        elif isinstance(name, int | float) and not isinstance(name, bool) and 0 <= name < 10**18:
            yield str(name)


def find_symbols(code: str) -> list[Mention]:
    """The files and identifiers in a code listing. Its other words are ignored."""
    spans = _find_formatted(code, in_code=True)
    return [Mention(code[start:end], kind) for start, end, kind in spans if kind in ("file", "identifier")]


def find_mentions(text: str, at: datetime, in_code: bool) -> list[Mention]:
    """Mentions in text order, with repeats. More precise rules run first, and later rules skip what they matched."""
    dates = find_dates(text, at)
    rest = blank_out(text, [(date.start, date.end) for date in dates])
    spans = list(_find_formatted(rest, in_code))
    rest = blank_out(rest, [(span.start, span.end) for span in spans])
    words = split_words(rest)
    names = list(find_names(rest, words, in_code))
    # "Kafka pipeline" names both a technology and a feature, but "Boston Marathon" is one thing.
    name_ends = {name.end for name in names}
    spans += names + [phrase for phrase in _find_phrases(words, in_code) if phrase.end not in name_ends]
    mentions = [(date.start, Mention(date.text, "temporal", date.first, date.last)) for date in dates]
    mentions += [(start, Mention(text[start:end].removeprefix("@"), kind)) for start, end, kind in spans]
    return [mention for _, mention in sorted(mentions, key=lambda item: item[0])]
