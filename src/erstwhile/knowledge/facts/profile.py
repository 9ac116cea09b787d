"""The job that reads users' turns, and keeps their statements current."""

import logging
import re
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta

from erstwhile.enrichment.jobs import Embedding, EmbeddingResult
from erstwhile.errors import describe
from erstwhile.extraction.own_words import is_role_play
from erstwhile.extraction.project_rules import read_prompt, read_reason
from erstwhile.extraction.readings import read
from erstwhile.extraction.speakers import is_decline_reason, is_from_coding_agent, is_user_turn, role_of
from erstwhile.extraction.statements import Sentence, find_answer, find_sentences
from erstwhile.knowledge.facts import statements
from erstwhile.knowledge.facts.learner import Learner, Turn, Work
from erstwhile.log import index
from erstwhile.providers.embedding import EmbeddingModel
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.store import Store, Transaction, episodes, jobs, passages
from erstwhile.store.columns import to_float32
from erstwhile.text.masking import mask_start
from erstwhile.text.private import is_all_private
from erstwhile.types.conventions import first_text
from erstwhile.types.episodes import LogEntry
from erstwhile.types.knowledge import KnowledgeEntry

logger = logging.getLogger("erstwhile")

_CHARACTERS_PER_BATCH = 200_000
_MAX_READ_CHARACTERS = 20_000
_EARLIER_PASSAGES = 40
# Older messages, such as a store's whole history after an upgrade, are not sent to a language model unasked.
_MAX_AGE_FOR_MODEL = timedelta(days=1)
_PLAIN_COMMAND = re.compile(r"[\w:-]{1,20}(?: [\w:-]{1,20}){0,5}")
_BARE_INSTEAD = re.compile(r"(?<=\binstead)\W*$")
_PATH_END = re.compile(r"(?:/[\w.@-]{1,60}){1,2}$")


def _rules_in(reason: LogEntry, text: str) -> list[Sentence]:
    path = first_text(reason, "declined_file")
    # The model chose the path, so only its plain ending may join the user's words.
    file = _PATH_END.search("/" + path[-200:].replace("\\", "/")) if path else None
    rules = read_reason(text, file[0][1:] if file else None)
    # "Use X instead" means nothing without the command that was declined.
    command = _PLAIN_COMMAND.fullmatch(mask_start(first_text(reason, "declined_command") or "", _MAX_READ_CHARACTERS))
    ending = f" of `{command[0]}`." if command else None
    return [rule._replace(text=_BARE_INSTEAD.sub(ending, rule.text, count=1)) if ending else rule for rule in rules]


class ProfileLearning:
    kind: jobs.Kind = "profile"
    batch_size = 64
    lease_seconds: float | None = None

    def __init__(
        self, store: Store, model: EmbeddingModel | None, now: Callable[[], datetime], *, queue_model: bool = False
    ) -> None:
        self._store = store
        self._model = model
        self._now = now
        self._queue_model = queue_model

    def blocked_reason(self, tx: Transaction) -> str | None:
        return None

    def load(self, tx: Transaction, positions: Sequence[int]) -> Work:
        read_now = episodes.within_size(tx, positions, _CHARACTERS_PER_BATCH)
        work = Work([], {}, {})
        for entry in sorted(episodes.at(tx, read_now).values(), key=statements.moment_of):
            try:
                work.turns.append(self._read_turn(tx, entry))
            except Exception as error:  # noqa: BLE001 - one bad text must not block the rest
                work.errors[entry.position] = describe(error)
        scopes = {turn.entry.scope for turn in work.turns if turn.sentences}
        stored = {entry.position: entry for scope in scopes for entry in statements.of_scope(tx, scope)}
        work.known = {scope: {entry.text for entry in stored.values() if entry.scope == scope} for scope in scopes}
        if self._model and stored and not self._model.incompatibility(tx.state.model, tx.state.dimensions):
            rows = passages.of_episodes(tx, list(stored))
            work.vectors = {stored[row.position].text: to_float32(vector) for row, vector in rows if vector is not None}
        return work

    def _read_turn(self, tx: Transaction, entry: LogEntry) -> Turn:
        is_source = is_user_turn(entry) and not entry.replaced_by
        text = mask_start(entry.content, _MAX_READ_CHARACTERS) if is_source else ""
        if is_decline_reason(entry):
            return Turn(entry, _rules_in(entry, text), [])
        sentences = read_prompt(text) if is_from_coding_agent(entry) else find_sentences(text)
        sentences = [found for found in sentences if not is_all_private(found.text)]
        earlier = index.earlier_turns(tx, entry, _EARLIER_PASSAGES) if sentences else []
        if is_role_play([turn.content for turn in earlier if role_of(turn) == "user"], entry.content):
            sentences = []
        elif earlier and role_of(earlier[-1]) == "assistant" and not any(found.kind for found in sentences):
            sentences = find_answer(earlier[-1].content, text) or sentences
        return Turn(entry, sentences, [turn.content[:_MAX_READ_CHARACTERS] for turn in earlier[-2:]])

    def compute(self, work: Work) -> Work:
        with_statements = {scope for scope, texts in work.known.items() if texts}
        with_statements |= {turn.entry.scope for turn in work.turns if any(found.kind for found in turn.sentences)}
        texts = [found.text for turn in work.turns if turn.entry.scope in with_statements for found in turn.sentences]
        known = [text for scope_texts in work.known.values() for text in scope_texts] if texts else []
        self._embed(work, [*texts, *known])
        for text in [*texts, *known]:
            # Fills the cache here, so that the write transaction is short.
            read(text)
        return work

    def _embed(self, work: Work, texts: Sequence[str]) -> None:
        if not (self._model and texts):
            return
        try:
            readable = filter(self._model.can_read, dict.fromkeys(texts))
            if missing := [text for text in readable if text not in work.vectors]:
                work.vectors |= zip(missing, self._model.documents(missing), strict=True)
            work.baseline = self._model.baseline()
        except Exception as error:  # noqa: BLE001 - an allergy must be learned even while the embedder is down
            logger.debug("Statements are compared by their words alone: %s", describe(error))
        if work.vectors and self._model.dimensions:
            self._store.expect_vectors(self._model.dimensions)

    def save(self, tx: Transaction, positions: Sequence[int], work: Work) -> tuple[set[int], dict[int, str]]:
        leased = jobs.among(tx, self.kind, [turn.entry.position for turn in work.turns], leased=True)
        uow = UnitOfWork(tx, self._now())
        profiles = {scope: uow.track(statements.of_scope(tx, scope)) for scope in work.known}
        # Where another worker has added statements meanwhile, the turns are read again.
        stale = {scope for scope, stored in profiles.items() if {entry.text for entry in stored} - work.known[scope]}
        turns = [turn for turn in work.turns if turn.entry.position in leased and turn.entry.scope not in stale]
        current = episodes.at(tx, [turn.entry.position for turn in turns])
        blocked = statements.withheld(tx, [turn.entry.id for turn in turns])
        for turn in turns:
            if turn.entry.id not in blocked and not current[turn.entry.position].replaced_by:
                self._learn(Learner(uow, work, turn, profiles.setdefault(turn.entry.scope, [])))
        uow.save()
        self._save_vectors(tx, uow.promoted, work)
        if self._queue_model:
            # The rules keep few sentences of a coding agent's prompts, and none in another language.
            entries = [turn.entry for turn in turns if turn.sentences or is_from_coding_agent(turn.entry)]
            messages = [entry for entry in entries if entry.type == "message"]
            recent = [entry.position for entry in messages if uow.now - entry.recorded_at < _MAX_AGE_FOR_MODEL]
            jobs.add(tx, recent, ["profile_model"])
        return {turn.entry.position for turn in turns}, work.errors

    def _learn(self, learner: Learner) -> None:
        for sentence in learner.turn.sentences:
            learner.learn(sentence)
        learner.withdraw_older_versions()

    def _save_vectors(self, tx: Transaction, added: Sequence[KnowledgeEntry], work: Work) -> None:
        """A new statement gets its vector in the same transaction, so that no brief misses it."""
        texts = {entry.position: entry.text for entry in added if entry.is_indexed and entry.text in work.vectors}
        if not (self._model and texts) or (embedding := Embedding(self._store, self._model)).blocked_reason(tx):
            return
        unembedded = passages.unembedded_ids(tx, list(texts))
        result = EmbeddingResult({id: work.vectors[texts[position]] for id, position in unembedded.items()})
        jobs.remove(tx, sorted(embedding.save(tx, list(texts), result)[0]), ["embed"])
