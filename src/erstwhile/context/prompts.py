"""What the sentences of a coding agent's conversation are worth: filler, narration, and those that bear on a prompt."""

import re
from collections.abc import Sequence

from erstwhile.extraction.own_words import split_sentences
from erstwhile.extraction.phrases import has, plain
from erstwhile.extraction.readings import key_terms
from erstwhile.extraction.tokens import GAP, without_code_blocks
from erstwhile.text.masking import mask_start

_MAX_FILLER_CHARACTERS = 100
_MAX_TYPED_CHARACTERS = 1000
_MIN_SHARED_TERMS = 3
_SLASH_COMMAND = re.compile(r"/[a-z][\w:-]*(?:\s|$)")
_CODE_NAME = re.compile(r"\b_*[A-Za-z][A-Za-z\d]*(?:_[A-Za-z\d]+|[a-z][A-Z][a-z]+)+\b(?![/\\])")
_PARAGRAPH_BREAK = re.compile(r"\n\s*\n")


def is_filler(prompt: str) -> bool:
    """Whether a prompt has no subject of its own, as "yes", "fix these" and a slash command have none."""
    is_short = len(prompt) <= _MAX_FILLER_CHARACTERS
    return bool(_SLASH_COMMAND.match(prompt)) or (is_short and has("filler_task", plain(prompt)))


def is_narration(sentence: str) -> bool:
    """Whether an agent only announces its next step."""
    return has("narration", plain(sentence))


def typed_sentences(prompt: str) -> list[str]:
    """The first paragraph of a prompt. Logs and diffs are usually pasted after it."""
    text = without_code_blocks(mask_start(prompt, _MAX_TYPED_CHARACTERS)).replace(GAP, "").replace("\\\n", "\n")
    return split_sentences(_PARAGRAPH_BREAK.split(text.strip())[0])


def bearing_on(prompt: str, sentences: Sequence[str], *, by_user: bool) -> list[str]:
    """The sentences of an earlier turn that help with a prompt.

    All work in one project shares many words, and the repository shows its results. So a past request or report is
    only repeated to answer a question, unless it explains something that the prompt names.
    """
    typed = typed_sentences(prompt)
    asked = [text for text in typed if has("asks_for_information", plain(text))]
    asked_terms = [terms for text in asked if (terms := set(key_terms(text)))]
    terms, names = set(key_terms(" ".join(typed))), set(_CODE_NAME.findall(" ".join(typed)))

    def bears(sentence: str) -> bool:
        text, own = plain(sentence), set(key_terms(sentence))
        if text.endswith(("?", ":")) or is_filler(sentence) or (not by_user and is_narration(sentence)):
            return False
        if any(2 * len(own & question) >= len(question) and own - question for question in asked_terms):
            return True
        is_on_subject = not names.isdisjoint(_CODE_NAME.findall(sentence))
        is_on_subject |= len(own & terms) >= min(_MIN_SHARED_TERMS, max(2, len(terms) // 2))
        if by_user:
            return is_on_subject and not (has("request", text) or has("work_order", text))
        return is_on_subject and has("gives_reason", text)

    return [sentence for sentence in sentences if bears(sentence)]
