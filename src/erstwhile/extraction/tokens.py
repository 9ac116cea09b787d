"""A text as a list of words, without links, addresses, code and other markup."""

import re
from typing import NamedTuple

from erstwhile.text.terms import fold
from erstwhile.types.episodes import EntityKind

# Replaces removed text, so that the words on either side don't become adjacent.
GAP = "\x00"

_FENCED = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)
_TRAILER = re.compile(r"^[ \t]{0,8}(?:[a-z-]{2,30}-by|cc|change-id|git-svn-id):.*", re.IGNORECASE | re.MULTILINE)
_CHAT_USER = re.compile(r"<@(\w{1,40})(?:\|([^<>\n]{1,80}))?>")
_CHAT_LINK = re.compile(r"<(?:https?:|mailto:|[#!])[^<>|\s]{1,2000}(?:\|([^<>\n]{1,300}))?>")
_MARKDOWN_LINK = re.compile(r"\[([^\[\]\n]{1,200})\]\([^()\s]{1,2000}\)")
# Inline code is matched so that it can be skipped. "rows[[1]]" is an index, and "[[ -f x ]]" a shell test.
_WIKI_LINK = re.compile(r"`[^`\n]{1,300}`|(?<![\w\])])!?\[\[(?![\s\"':$-]|[\d., ]{1,200}\])([^\[\]\n]{1,300})\]\]")
_MAX_RUN = 300
_NOISE = re.compile(
    r"(?<![\w.+-])(?:(?:[a-z+]{2,12}://|www\.)[^\s<>]*[^\s<>.,;:!?)]|[\w.+-]{1,64}@[\w-]{1,64}\.[\w.-]{0,100}\w)"
    r"|(?<![^\s:]):[a-z+][a-z0-9_+-]{0,40}:(?!\w)"
    rf"|\S{{{_MAX_RUN},}}"
)
_EMPHASIS = re.compile(r"(?<![^\s(])(\*{1,2}|_)([^\W_][^*_\n]{0,200})(?<!\s)\1(?![\w*])")
# Each of the patterns above needs one of these, or else a very long word.
_MARKUP_SIGN = re.compile(r"[:<\[@*_&]|www\.")

_WORD = re.compile(r"((?:(?<!\S)\.(?=NET\b))?\w+(?:(?:[-.&]|'(?!s\b))\w+)*(?:\+\+\d*|#\d*|\+)?)(?:'s\b)?")
_INSIDE_SENTENCE = re.compile(r"\x00*[,;]? (?:\x00+,? )*[(&]? ?|/")


def strip_markup(text: str) -> str:
    """The text without commit trailers, links, emoji codes and emphasis."""
    text = text.replace("’", "'").replace("\r\n", "\n")
    if len(text) < _MAX_RUN and not _MARKUP_SIGN.search(text):
        return text
    text = _TRAILER.sub("", text)
    text = _CHAT_USER.sub(lambda user: f"@{user[2] or user[1]}", text)
    text = _CHAT_LINK.sub(lambda link: link[1] or GAP, text)
    text = _WIKI_LINK.sub(_link_text, text)
    text = _NOISE.sub(GAP, _MARKDOWN_LINK.sub(r"\1", text))
    return _EMPHASIS.sub(r"\2", text).replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")


def link_targets(text: str) -> list[str]:
    """The targets of the wiki links outside inline code."""
    return [link[1] for link in _WIKI_LINK.finditer(text) if link[1]]


def page_name(target: str) -> str:
    """The page that a link points to, without its folder, heading and label."""
    page = re.split(r"\\?\||(?<!\b[CF])#|\^", target.strip("[]"), maxsplit=1)[0]
    return page.rpartition("/")[2].strip().removesuffix(".md")


def _link_text(link: re.Match[str]) -> str:
    return link[1].partition("|")[2] or page_name(link[1]) if link[1] else link[0]


def without_code_blocks(text: str) -> str:
    return _FENCED.sub(f"\n{GAP}\n", text)


def code_blocks(text: str) -> str:
    return "\n".join(_FENCED.findall(text))


def blank_out(text: str, spans: list[tuple[int, int]]) -> str:
    """The text with each span replaced by gaps of the same length. The spans must be sorted and disjoint."""
    pieces, position = [], 0
    for start, end in spans:
        pieces += [text[position:start], GAP * (end - start)]
        position = end
    return "".join([*pieces, text[position:]])


class EntitySpan(NamedTuple):
    start: int
    end: int
    kind: EntityKind


class Word(NamedTuple):
    """`text` and `end` exclude a final "'s"."""

    text: str
    folded: str
    start: int
    end: int
    # Only a space separates this word from the previous word.
    joined: bool
    # The word starts a sentence, where any word would be capitalised.
    starts_sentence: bool

    @property
    def capitalised(self) -> bool:
        return self.text[0].isupper() and not self.text.isupper()


def split_words(text: str) -> list[Word]:
    words: list[Word] = []
    position = 0
    for match in _WORD.finditer(text):
        between = text[position : match.start()]
        joined = between == " " and bool(words) and words[-1].end == position
        starts_sentence = not words or not (joined or _INSIDE_SENTENCE.fullmatch(between))
        words.append(Word(match[1], fold(match[1]), *match.span(1), joined, starts_sentence))
        position = match.end()
    return words
