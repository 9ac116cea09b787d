"""The job in which a language model adds to what the rules found in a user's turn.

Each of the model's changes is checked against the user's text and the rules' own reading, and is ignored if it fails.
The model can add statements and close them, but can't remove what the rules found in the same turn.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from importlib.resources import files
from typing import Literal

from pydantic import BaseModel, Field

from erstwhile.errors import UnavailableError, describe
from erstwhile.extraction.own_words import own_paragraphs
from erstwhile.extraction.phrases import has, plain
from erstwhile.extraction.readings import key_terms, read
from erstwhile.extraction.statements import Sentence, is_plausible
from erstwhile.knowledge.facts import statements
from erstwhile.knowledge.facts.learner import Learner, Turn, Work, may_close
from erstwhile.knowledge.facts.profile import ProfileLearning
from erstwhile.providers.embedding import EmbeddingModel
from erstwhile.providers.llm import Llm
from erstwhile.store import Store, Transaction, evidence, jobs
from erstwhile.text.json_text import compact_json
from erstwhile.text.masking import mask_start
from erstwhile.text.terms import STOP_WORDS
from erstwhile.types.knowledge import RecordedKind
from erstwhile.types.profile import MAX_STATEMENT_LENGTH, StatementKind

_PROMPT = files(__package__).joinpath("profile_prompt.txt").read_text("utf-8")
_MAX_CHARACTERS = 3000
_MAX_SHOWN = 8
_MAX_CHANGES = 4
_MIN_QUOTE_LENGTH = 4
_MIN_FOREIGN_TERMS = 3


class Change(BaseModel):
    quote: str = Field(max_length=MAX_STATEMENT_LENGTH)
    kind: StatementKind
    action: Literal["add", "replace", "retract", "none"]
    target: int | None = None


class Changes(BaseModel):
    changes: list[Change] = Field(max_length=_MAX_CHANGES)


@dataclass
class ModelWork(Work):
    # The ids and texts of the statements that held before the turn.
    earlier: dict[str, str] = field(default_factory=dict)
    # Each usable change, with the sentence that it quotes and its target's id.
    changes: list[tuple[Change, str, str | None]] = field(default_factory=list)


class ModelProfileLearning(ProfileLearning):
    kind: jobs.Kind = "profile_model"
    batch_size = 1

    def __init__(
        self, store: Store, model: EmbeddingModel | None, now: Callable[[], datetime], llm: Llm, timeout: float
    ) -> None:
        super().__init__(store, model, now)
        self._llm = llm
        self.lease_seconds = jobs.LEASE_SECONDS + 2 * timeout

    def load(self, tx: Transaction, positions: Sequence[int]) -> ModelWork:
        work = ModelWork(**vars(super().load(tx, positions)))
        for turn in work.turns:
            made = {row.record for row in evidence.from_sources(tx, [turn.entry.id])}
            held = [
                entry for entry in statements.of_scope(tx, turn.entry.scope) if entry.period_at(turn.entry.timestamp)
            ]
            work.earlier = {entry.id: entry.text for entry in held if entry.id not in made}
        return work

    def compute(self, work: Work) -> Work:
        assert isinstance(work, ModelWork)
        super().compute(work)
        for turn in [turn for turn in work.turns if turn.sentences]:
            try:
                work.changes = self._ask(turn, work)
            except UnavailableError:
                raise
            except Exception as error:  # noqa: BLE001 - an unusable reply leaves the rules' result as it is
                work.errors[turn.entry.position] = describe(error)
                work.turns.remove(turn)
        self._embed(work, [sentence for _, sentence, _ in work.changes])
        return work

    def _ask(self, turn: Turn, work: ModelWork) -> list[tuple[Change, str, str | None]]:
        text = mask_start(turn.entry.content, _MAX_CHARACTERS)
        sentences = [sentence for paragraph in own_paragraphs(text) for sentence in paragraph]
        texts = list(work.earlier.values())
        scores = [work.similarities(found.text, texts) for found in turn.sentences]
        ranked = sorted(zip(map(max, zip(*scores, strict=True)), work.earlier, strict=True), reverse=True)
        shown = {number: id for number, (_, id) in enumerate(ranked[:_MAX_SHOWN], 1)}
        request = {
            "profile": {number: work.earlier[id] for number, id in shown.items()},
            "message": " ".join(sentences),
        }
        messages = [{"role": "system", "content": _PROMPT}, {"role": "user", "content": compact_json(request)}]
        return [
            (change, sentence, shown.get(change.target or 0))
            for change in self._llm.structured(messages, Changes).changes
            if change.action != "none" and (sentence := _quoted(change.quote, sentences))
        ]

    def _learn(self, learner: Learner) -> None:
        assert isinstance(learner.work, ModelWork)
        rows = evidence.from_sources(learner.uow.tx, [learner.turn.entry.id])
        found = {row.record: plain(row.detail["object"]) for row in rows if row.kind == "fact"}
        learner.made |= found.keys()
        for change, sentence, target in learner.work.changes:
            text = plain(sentence)
            known = [entry for entry in learner.profile if entry.id in found and _overlap(found[entry.id], text)]
            old = next((entry for entry in learner.current() if entry.id == target), None)
            if (
                change.action != "add"
                and old
                and may_close(old, sentence)
                and self._is_plausible(learner, old.text, sentence)
            ):
                kind: RecordedKind = "denial" if change.action == "retract" else old.body["kind"]
                new = known[0] if known else learner.add(sentence, "attribute" if kind == "constraint" else kind)
                statements.close(learner.uow, old, new, learner.moment)
                found[new.id] = text
            elif not known and _is_about_user(sentence):
                # An instruction is in every brief, so it takes more than the model's word.
                is_unsure = change.kind == "instruction" and not has("addresses_assistant", text)
                learner.learn(Sentence(sentence, "preference" if is_unsure else change.kind))
                found |= dict.fromkeys(learner.made - found.keys(), text)

    def _is_plausible(self, learner: Learner, old: str, new: str) -> bool:
        """The model may settle what the rules found unclear, if the user's words tell of a change."""
        current = [entry for entry in learner.current() if entry.text == old]
        reading = read(new)
        outcome = learner.compare(new, current)[1]
        return bool(outcome.closes or outcome.related) and reading.tells_change and not reading.adds


def _quoted(quote: str, sentences: Sequence[str]) -> str | None:
    """The user's own sentences that hold the quoted words."""
    words = plain(quote).strip("\"'.!? ")
    if len(words) < _MIN_QUOTE_LENGTH:
        return None
    spans = (" ".join(sentences[start : start + count]) for count in (1, 2) for start in range(len(sentences)))
    return next((span for span in spans if words in plain(span) and len(span) <= MAX_STATEMENT_LENGTH), None)


def _overlap(first: str, second: str) -> bool:
    return first.rstrip(".!") in second or second.rstrip(".!") in first


def _is_about_user(sentence: str) -> bool:
    """Small models call almost any sentence a statement. An English one must not be implausible to the classifier."""
    text = plain(sentence)
    if any(has(name, text) for name in ("temporary", "conditional", "about_code", "about_reply")):
        return False
    is_english = sum(word in STOP_WORDS and word != "a" for word in text.split()) >= 2
    return is_plausible(sentence) if is_english else len(key_terms(text)) >= _MIN_FOREIGN_TERMS and "?" not in text
