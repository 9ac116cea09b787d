"""What a coding agent's prompt needs: nothing, its likely files, or some sentences of earlier turns."""

import re
from collections.abc import Sequence
from dataclasses import replace

from erstwhile.extraction.own_words import split_sentences
from erstwhile.extraction.phrases import has, pattern, plain
from erstwhile.extraction.readings import key_terms
from erstwhile.extraction.tokens import GAP, without_code_blocks
from erstwhile.store import Transaction, pagination
from erstwhile.text.masking import mask_start
from erstwhile.types.episodes import DEFAULT_STREAM
from erstwhile.types.filters import Selection

_MAX_FILLER_CHARACTERS = 100
_MAX_TYPED_CHARACTERS = 1000
_MIN_SHARED_TERMS = 3
_SLASH_COMMAND = re.compile(r"/[a-z][\w:-]*(?:\s|$)")
_CODE_NAME = re.compile(r"\b_*[A-Za-z][A-Za-z\d]*(?:_[A-Za-z\d]+|[a-z][A-Z][a-z]+)+\b(?![/\\])")
_VALUE = re.compile(r"\w[-_./:]\w|[\d`\"]| [A-Z][a-z]")
_PASTED = re.compile(r'====|"""|::|\) ->|[,({\[]$|^(?:[+@]|def |class |diff --|\S+ = )')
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


def needs_files(tx: Transaction, prompt: str, conversation: str) -> bool:
    """Whether the prompt starts a change, and the agent has yet to find its files."""
    turns = Selection(stream=DEFAULT_STREAM, scopes=tx.scopes.owned, metadata={"conversation_id": conversation})
    if pagination.positions(tx, replace(turns, record_kind="trace"), limit=1):
        return False
    typed = [plain(sentence) for sentence in typed_sentences(prompt)]
    is_question = all(has("asks_for_information", sentence) for sentence in typed)
    return not (is_question or has("points_at_material", " ".join(typed)))


def bearing_on(prompt: str, sentences: Sequence[str], *, by_user: bool) -> list[str]:
    """The sentences of an earlier turn that help with a prompt.

    All work in one project shares many words, and the repository shows its results. So a past request or report is
    only repeated to answer a question, unless it explains something that the prompt names.
    """
    typed = " ".join(typed_sentences(prompt))
    questions = [specific_terms(text) for text in typed_sentences(prompt) if has("asks_for_information", plain(text))]
    terms, names = specific_terms(typed), set(_CODE_NAME.findall(typed))
    # What an agent says on its way is a guess, or describes code that it then changed.
    is_interim = not by_user and any(map(is_narration, sentences[-1:]))

    def bears(sentence: str) -> bool:
        text, own = plain(sentence), specific_terms(sentence)
        if text.endswith(("?", ":")) or _PASTED.search(sentence):
            return False
        if not by_user and (is_narration(sentence) or has("describes_moment", text)):
            return False
        if is_interim and not has("gives_reason", text):
            return False
        if any(_answers(own, question, has_value=by_user and bool(_VALUE.search(sentence))) for question in questions):
            return True
        is_on_subject = not names.isdisjoint(_CODE_NAME.findall(sentence))
        is_on_subject |= len(own & terms) >= min(_MIN_SHARED_TERMS, max(2, len(terms) // 2))
        if by_user:
            return is_on_subject and not (has("request", text) or has("work_order", text))
        return is_on_subject and has("gives_reason", text)

    return [sentence for sentence in sentences if bears(sentence)]


def _answers(terms: set[str], question: set[str], *, has_value: bool) -> bool:
    """One word in common is enough only beside a name or a number that the user gave."""
    shared = len(terms & question)
    return shared >= (1 if has_value else 2) and 2 * shared >= len(question) and not terms <= question


def specific_terms(text: str) -> set[str]:
    """The terms of a text, without those that most prompts and errors have."""
    return set(key_terms(pattern(r"\b{coding_word}\b").sub(" ", text)))
