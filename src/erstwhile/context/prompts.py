"""What a prompt to a coding agent asks for."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from erstwhile.extraction.own_words import split_sentences
from erstwhile.extraction.phrases import has, pattern, plain
from erstwhile.extraction.readings import key_terms
from erstwhile.extraction.tokens import GAP, without_code_blocks
from erstwhile.text.masking import mask_start
from erstwhile.text.terms import fold, index_terms

_MAX_FILLER_CHARACTERS = 100
_MAX_TYPED_CHARACTERS = 1000
_SLASH_COMMAND = re.compile(r"/[a-z][\w:-]*(?:\s|$)")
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


def subject_terms(text: str) -> dict[str, str]:
    """The stems of a text's words, without those that most prompts have, each with its term in the index."""
    specific = pattern(r"\b(?:{coding_word}|{asking_word})\b").sub(" ", plain(text))
    stems = set(key_terms(specific))
    terms = index_terms(specific.replace("-", " "))
    return {stem: term for term in terms for stem in stems if term == stem or (term.startswith(stem) and len(stem) > 5)}


def may_contain(text: str, stems: Iterable[str]) -> list[str]:
    """The stems that a quick search finds in a text. A stem's last letter may not be in its word."""
    folded = fold(text)
    return [stem for stem in stems if stem[: max(2, len(stem) - 1)] in folded]


@dataclass(frozen=True)
class Prompt:
    text: str

    @cached_property
    def _sentences(self) -> list[str]:
        return [plain(sentence) for sentence in typed_sentences(self.text)]

    @cached_property
    def _questions(self) -> list[str]:
        return [sentence for sentence in self._sentences if has("asks_for_information", sentence)]

    def _has(self, name: str) -> bool:
        return any(has(name, sentence) for sentence in self._sentences)

    @cached_property
    def terms(self) -> dict[str, str]:
        return subject_terms(" ".join(self._sentences))

    @property
    def is_question(self) -> bool:
        """A question about code that the prompt points at is answered by that code."""
        return bool(self._questions) and not self._has("points_at_material")

    @property
    def may_have_answer(self) -> bool:
        """False without a subject. One word beside pasted material, as in "fix these lint errors", is none."""
        return len(self.terms) > (1 if self._has("points_at_material") else 0)

    @property
    def asks_why(self) -> bool:
        return self.is_question and self._has("asks_why")

    @property
    def asks_for_number(self) -> bool:
        return self._has("asks_for_number")

    @property
    def asks_for_value(self) -> bool:
        """Whether a name, a number or a reason answers it."""
        return self.asks_why or self.asks_for_number or self._has("asks_for_name")

    @property
    def asks_for_opinion(self) -> bool:
        return self._has("asks_for_opinion")

    @property
    def reports_problem(self) -> bool:
        return self._has("reports_problem")

    @property
    def reports_recurrence(self) -> bool:
        return self.reports_problem and self._has("recurs")

    @property
    def asks_for_fix(self) -> bool:
        return self._has("asks_for_fix") or (self.reports_problem and not self.is_question)

    @cached_property
    def asks_for_state(self) -> bool:
        """Whether it asks how far some work got, or to take it up again."""
        return self._has("asks_for_state")

    @property
    def asks_for_open_work(self) -> bool:
        return self._has("asks_for_open_work")

    @property
    def names_earlier_session(self) -> bool:
        return self._has("names_earlier_session")

    @property
    def orders_change(self) -> bool:
        """Whether it asks to alter something that exists."""
        return not self.is_question and self._has("orders_change")

    @property
    def is_chore(self) -> bool:
        """Whether it only asks to run, commit or deploy something."""
        is_short = len(self.text) <= _MAX_FILLER_CHARACTERS and bool(self._sentences)
        return is_short and all(has("orders_chore", sentence) for sentence in self._sentences)

    @property
    def starts_change(self) -> bool:
        """Whether it asks for new work, whose files the agent has yet to find."""
        return not (
            len(self._questions) == len(self._sentences) or self.asks_for_state or self._has("points_at_material")
        )
