"""The option that a decision record chose, and those that it rejected."""

import re
from collections.abc import Mapping, Sequence

from erstwhile.text.passages import headings
from erstwhile.text.terms import STOP_WORDS, index_terms

OPTIONS_SECTION = re.compile(
    r"(?:(?:considered|rejected|other|possible) )?(?:options|alternatives)(?: (?:considered|rejected))?"
)
_LIST_ITEM = re.compile(r"(?m)^ ?(?:[*+-]|\d{1,2}[.)]) +(\S[^\n]*)")
_LINK = re.compile(r"\[([^\[\]\n]{1,300})\]\([^()\s]{0,2000}\)")
_LABEL = re.compile(r"(?i)(?:(?:option|alternative) #?(\w{1,2})\b|(\d{1,2})[.)](?= ))[ .:)–—-]*")
_MARKED = re.compile(r"(?i) ?[(\[](?:chosen|selected|accepted)[)\]]")
_EXPLANATION = re.compile(r"(?i): | [–—-] |,? (?:because|since)\b|(?<!e\.g)(?<!i\.e)[.;](?: |$)| \((?:rejected)\)")
# Punctuation inside quotes, code or brackets doesn't end an option's name.
_ENCLOSED = re.compile(r'"[^"]*"|“[^”]*”|`[^`]*`|\((?!rejected\))[^()]*\)')
_CHOICE = re.compile(
    r"(?im)^[ \t>*_-]{0,8}(?:(?:chosen|selected) (?:option|solution|alternative)|chosen)"
    r"[*_]{0,2} ?:[*_ \n]{0,8}(\S[^\n]*)"
)
_QUOTED = re.compile(r"""(["'“‘])(.+?)(?:\1|[”’])(?=,? because\b|[.,]?\s*$|[.,] [A-Za-z])""")
_CHOOSING = re.compile(
    r"(?i)(?:^|\bwe(?:['’]\w+| \w+){0,3}? )(?:use|adopt(?:ed)?|cho(?:o?se|sen)|select(?:ed)?|pick(?:ed)?"
    r"|(?:go|going|went) (?:with|for)|(?:decided|settled) (?:on|for)|opt(?:ed)? for) ([^\n]{1,200})"
)
_NOT_CHOOSING = re.compile(r"(?i)\b(?:not|never|no longer|cannot|could|might)\b|n['’]t\b")
_REJECTING = re.compile(r"(?i)\b(?:over|instead of|rather than|not|because|since)\b|[.;](?: |$)")
# Without a list of options, only a name is taken: "We will use PostgreSQL", and not "We will use a queue".
_NAME = re.compile(r"(?:[A-Z][\w.+#-]*[\w+#])(?: [A-Z\d][\w.+#-]*[\w+#]){0,3}(?=$|[,.]| (?:for|as|to|in|on|with)\b)")
_MAX_LENGTH = 200
_MAX_OPTIONS = 30


def option_fields(sections: Mapping[str, str], outcome: str) -> dict[str, object]:
    """`sections` has each section's text with its subsections, by title. `outcome` is the text of the decision."""
    listed = [item for title, text in sections.items() if OPTIONS_SECTION.fullmatch(title) for item in _items(text)]
    listed = listed[:_MAX_OPTIONS] or _items(sections.get("pros and cons of the options", ""))[:_MAX_OPTIONS]
    options = {_label(item) or str(number): _option_name(item) for number, item in enumerate(listed, 1)}
    names = [name for name in dict.fromkeys(map(_option_name, listed)) if name]
    marked = next((_option_name(item) for item in listed if _MARKED.search(item)), None)
    chosen = marked or _choice(outcome, options, names)
    return {"chosen": chosen, "alternatives_considered": [name for name in names if name != chosen]}


def _items(section: str) -> list[str]:
    """The options of a section: the list that opens it, or else its subheadings."""
    outline = headings(section)
    top = min((heading.level for heading in outline), default=0)
    items = _LIST_ITEM.findall(section[: outline[0].start] if outline else section)
    return [_LINK.sub(r"\1", item[:2000]) for item in items or (part.title for part in outline if part.level == top)]


def _label(text: str) -> str | None:
    label = _LABEL.match(text.lstrip("*_"))
    return (label[1] or label[2]).lower() if label else None


def _option_name(text: str) -> str:
    text = _MARKED.sub("", text).strip()
    bold = re.match(r"\*\*(.+?)\*\*(.*)", text)
    # A bold start is the option's name, unless it is only a label such as "Option 1".
    text = (bold[1] if not _LABEL.fullmatch(bold[1]) else bold[1] + bold[2]) if bold else text
    label = _LABEL.match(text)
    text = (text[label.end() :] or text) if label else text
    text = text.replace("**", "")
    explanation = _EXPLANATION.search(_ENCLOSED.sub(lambda part: "_" * len(part[0]), text))
    name = text[: explanation.start() if explanation else None].replace("`", "").strip(" :,")
    return re.sub(r'^["“]([^"“”]+)["”]$', r"\1", name)[:_MAX_LENGTH]


def _choice(outcome: str, options: Mapping[str, str], names: Sequence[str]) -> str | None:
    if stated := _CHOICE.search(outcome):
        line = _LINK.sub(r"\1", stated[1][:2000])
        text = quotation[2] if (quotation := _QUOTED.match(line)) else line
        name = _option_name(text)
        return _closest(name, names) or options.get(_label(text) or "") or name or None
    paragraph = " ".join(_LINK.sub(r"\1", outcome[:2000].split("\n\n")[0]).replace("*", "").replace("`", "").split())
    choosing = _CHOOSING.search(paragraph)
    if choosing is None or _NOT_CHOOSING.search(paragraph[max(0, choosing.start() - 10) : choosing.start(1)]):
        return None
    phrase = _REJECTING.split(choosing[1], maxsplit=1)[0].strip()
    if named := options.get(_label(phrase) or "") or _closest(phrase, names):
        return named
    return found[0] if (found := _NAME.match(phrase)) else None


def _closest(text: str, names: Sequence[str]) -> str | None:
    """The one option that the text names: most of the words of one are in the other."""
    words = _words(text)

    def overlap(name: str) -> tuple[float, float]:
        shared = len(words & _words(name))
        return shared / (min(len(words), len(_words(name))) or 1), shared / (len(words | _words(name)) or 1)

    if exact := next((name for name in names if _spelling(name) == _spelling(text)), None):
        return exact
    ranked = sorted(names, key=overlap, reverse=True)
    is_clear = (
        ranked and overlap(ranked[0])[0] >= 0.75 and (len(ranked) == 1 or overlap(ranked[1]) < overlap(ranked[0]))
    )
    return ranked[0] if is_clear else None


def _spelling(text: str) -> str:
    """An option that is quoted has its own quotation marks changed."""
    return re.sub("[\"'“”‘’]", "", text.casefold())


def _words(text: str) -> set[str]:
    return set(index_terms(text)) - (STOP_WORDS - {"no", "not"}) - {"use"}
