"""The part of a message in which the user speaks as themselves: not pasted, quoted, reported, acted or supposed."""

import re

from erstwhile.extraction.phrases import has, has_words, pattern, plain
from erstwhile.extraction.tokens import GAP, without_code_blocks

# People rarely type more than this, so a longer message is mostly pasted. Its first paragraph is still read.
_MAX_TYPED_CHARACTERS = 2000
_MAX_READ_CHARACTERS = 20_000

_BLOCK = re.compile(r'""".*?(?:"""|\Z)|<([a-z][\w-]{0,40})[^<>\n]{0,200}>.*?</\1>|^[ \t]*>[^\n]*', re.DOTALL | re.M)
# An importer's stand-in for an attachment, on a line of its own.
_ATTACHMENT = re.compile(r"(?m)^\[(?:file|image)(?:: [^\n]*)?\]$")
_QUOTATION = re.compile(r"\"[^\"]*\"|“[^”]*(?:”|\Z)|«[^»]*»|(?<!\w)['‘](?:[^'’\n]|(?<=\w)['’](?=\w))+['’](?!\w)")
_WHOLLY_QUOTED = re.compile(r'["“]([^"“”]*)["”]')
_PARAGRAPH_BREAK = re.compile(r"\n[ \t]*\n")
_SENTENCE_BREAK = re.compile(
    r"(?<=[.!?…])(?<!\b[A-Z]\.)(?<!\b(?:Mr|Ms|Dr|St|vs)\.)(?<!\b(?:Mrs|e\.g|i\.e)\.)[ \t]+|\s*\n\s*|(?<=[。！？])"
)
_LEAD_IN = re.compile(r":(?=\s|$)| -{1,2} (?=I\b)")
_BULLET = re.compile(r"^(?:[-*•]|\d{1,2}[.)])\s+")


def split_sentences(text: str) -> list[str]:
    return [sentence for part in _SENTENCE_BREAK.split(text) if (sentence := _BULLET.sub("", part.strip()))]


def own_paragraphs(message: str) -> list[list[str]]:
    """The user's own sentences, by paragraph."""
    text = message[:_MAX_READ_CHARACTERS].replace("\r\n", "\n").replace("\xa0", " ").replace("**", "")
    text = _ATTACHMENT.sub("", text).strip()
    if whole := _WHOLLY_QUOTED.fullmatch(text):
        text = whole[1]
    text = _QUOTATION.sub(_unless_speech, _BLOCK.sub(GAP, without_code_blocks(text)))
    paragraphs = _PARAGRAPH_BREAK.split(text)
    if len(text) > _MAX_TYPED_CHARACTERS:
        paragraphs = [paragraphs[0][: _MAX_TYPED_CHARACTERS // 2]]
    own: list[list[str]] = []
    for paragraph in paragraphs:
        own.append([])
        for sentence in split_sentences(paragraph):
            kept, ends_own_words = _own_part(sentence)
            if kept and GAP not in kept:
                own[-1].append(kept)
            if ends_own_words:
                return own
        last = plain(own[-1][-1]) if own[-1] else ""
        if has("points_ahead", last) and (last.endswith("?") or has("request", last) or has_words("text_noun", last)):
            break
    return own


def _unless_speech(quotation: re.Match[str]) -> str:
    """A quoted name or title stays, and what someone said goes."""
    is_speech = has("first_person", plain(quotation[0])) or len(quotation[0].split()) > 6
    return GAP if is_speech else quotation[0]


def _own_part(sentence: str) -> tuple[str, bool]:
    """The user's own part of a sentence, and whether the rest of the message is someone else's."""
    text = plain(sentence)
    if any(has(name, text) for name in ("mail_header", "role_play", "hypothetical")):
        return "", True
    if (report := pattern("{reported}").search(text)) and not has("own_report", text[: report.start()]):
        return "", True
    if lead_in := _LEAD_IN.search(sentence):
        before, after = plain(sentence[: lead_in.start()]), plain(sentence[lead_in.end() :])
        names_text = pattern(r"\b(?:{text_work}|{text_noun}|this|following|said|says|wrote|reads)\b").search(before)
        is_own = has("own_lead_in", before) or (not names_text and pattern(r"^(?:i|we)\b").search(before))
        is_own = is_own and not pattern(r"\b(?:says|said|wrote|reads)$").search(before)
        if not is_own and (names_text or (lead_in[0] == ":" and (not after or has("first_person", after)))):
            return "", True
    return sentence, has("introduces_text", text)


def is_role_play(earlier_turns: list[str], message: str) -> bool:
    """Whether one of a user's earlier turns, given oldest first, began a role play that none has ended."""
    for number, turn in enumerate([message, *reversed(earlier_turns)]):
        text = turn[:_MAX_TYPED_CHARACTERS].replace("’", "'")
        if has("role_play_end", text):
            return False
        if number and has("role_play_start", text):
            return True
    return False
