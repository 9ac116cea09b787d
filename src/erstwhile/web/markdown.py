"""Stored text as Markdown. Raw HTML stays text, nothing is fetched, and links lead only to the web or mail."""

import re
import time
from collections.abc import Iterator, Sequence

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token
from markupsafe import Markup

_SAFE_URL = re.compile(r"(?i)(?:https?://|mailto:)\S{1,2000}")
# Of CPU time. Ordinary Markdown takes a fifth of this.
_BASE_SECONDS = 0.05
_SECONDS_PER_CHARACTER = 5e-6
# The parser drops what is nested deeper.
_MAX_NESTING = 20
# One reference can be used any number of times, and each use repeats its URL.
_MAX_URL_CHARACTERS = 500_000
# The page's own title is its only h1.
_HEADINGS = {"h1": "h2", "h2": "h3", "h3": "h4", "h4": "h5", "h5": "h6"}


class _TooCostlyError(Exception):
    pass


def _check_time(state: StateBlock | StateInline, *_: object) -> bool:
    """A rule that never matches. The parser tries it first at every position."""
    if time.thread_time() > state.env["deadline"]:
        raise _TooCostlyError
    return False


def _parser(*, keep_lines: bool) -> MarkdownIt:
    parser = MarkdownIt("js-default", {"html": False, "breaks": keep_lines, "maxNesting": _MAX_NESTING})
    parser.block.ruler.before("table", "time", _check_time, {"alt": ["paragraph", "reference", "blockquote", "list"]})
    parser.inline.ruler.before("text", "time", _check_time)
    return parser


_PARSERS = {keep_lines: _parser(keep_lines=keep_lines) for keep_lines in (True, False)}


def render(text: str, keep_lines: bool = True) -> Markup:
    """Text that takes too long to parse is shown as it is. Without `keep_lines`, a paragraph's lines are joined."""
    parser = _PARSERS[keep_lines]
    env = {"deadline": time.thread_time() + _BASE_SECONDS + len(text) * _SECONDS_PER_CHARACTER}
    try:
        tokens = parser.parse(text, env)
        _restrict(tokens)
    except _TooCostlyError:
        return Markup('<p class="prose">{}</p>').format(text)
    return Markup(parser.renderer.render(tokens, parser.options, env))


def _restrict(blocks: Sequence[Token]) -> None:
    room = _MAX_URL_CHARACTERS
    for block in blocks:
        block.tag = _HEADINGS.get(block.tag, block.tag)
        # A table's alignment is a style attribute, which the content security policy forbids.
        block.attrs.pop("style", None)
        if block.type == "inline":
            block.children = list(_safe_inlines(block.children or []))
            room -= sum(len(str(token.attrs.get("href", ""))) for token in block.children)
        if room < 0 or block.level >= _MAX_NESTING - 1:
            raise _TooCostlyError


def _safe_inlines(tokens: Sequence[Token]) -> Iterator[Token]:
    """An image becomes a link to it, and a link to anywhere else than the web or mail becomes its text."""
    # The opening of the link that the tokens are in.
    link: Token | None = None
    for token in tokens:
        if token.type == "link_open":
            yield (link := _opening(token.attrs["href"]))
        elif token.type == "link_close":
            yield _closing(link or token)
            link = None
        elif token.type == "image":
            label = Token("text", "", 0, content=f"[image: {token.content}]" if token.content else "[image]")
            yield from [label] if link else [opening := _opening(token.attrs["src"]), label, _closing(opening)]
        else:
            yield token


def _opening(url: object) -> Token:
    if _SAFE_URL.fullmatch(str(url)):
        return Token("link_open", "a", 1, attrs={"href": str(url), "rel": "noopener noreferrer nofollow"})
    return Token("span_open", "span", 1)


def _closing(opening: Token) -> Token:
    return Token(f"{opening.tag}_close", opening.tag, -1)
