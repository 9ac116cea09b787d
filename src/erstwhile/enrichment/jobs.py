"""The jobs that follow a write: embedding passages, and extracting entities and claims."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from erstwhile.errors import ConflictError, UnavailableError, describe
from erstwhile.extraction import llm, rules
from erstwhile.extraction.lexicon import entity_key, topic
from erstwhile.log.index import embedded_text, indexed_at
from erstwhile.providers.embedding import EmbeddingModel
from erstwhile.providers.llm import Llm
from erstwhile.store import Store, Transaction, episodes, extractions, jobs, passages, strengths
from erstwhile.store.base import Passage
from erstwhile.store.columns import Vector
from erstwhile.store.jobs import Kind
from erstwhile.types.episodes import Extraction, LogEntry
from erstwhile.types.traces import is_trace

# A long document takes several rounds, each well within a lease.
_PASSAGES_A_ROUND = 128


@dataclass
class Embedded:
    vectors: dict[int, Vector] = field(default_factory=dict)
    errors: dict[int, str] = field(default_factory=dict)


class Embedding:
    kind: Kind = "embed"
    batch_size = _PASSAGES_A_ROUND
    lease_seconds: float | None = None

    def __init__(self, store: Store, model: EmbeddingModel) -> None:
        self._store = store
        self._model = model

    def obstacle(self, tx: Transaction) -> str | None:
        return self._model.incompatibility(tx.state.model, tx.state.dimensions)

    def load(self, tx: Transaction, positions: Sequence[int]) -> list[tuple[Passage, str]]:
        waiting = passages.unembedded(tx, positions, _PASSAGES_A_ROUND)
        entries = indexed_at(tx, {passage.position for passage in waiting})
        return [(passage, embedded_text(entries[passage.position], passage)) for passage in waiting]

    def compute(self, work: list[tuple[Passage, str]]) -> Embedded:
        done = Embedded()
        if work and self._attempt(work, done):
            # One bad text must not hold back the rest.
            for position, own in groupby(work, key=lambda item: item[0].position):
                if error := self._attempt(list(own), done):
                    done.errors[position] = error
        if done.vectors and self._model.dimensions:
            self._store.expect_vectors(self._model.dimensions)
        return done

    def _attempt(self, work: list[tuple[Passage, str]], done: Embedded) -> str | None:
        try:
            vectors = self._model.documents([text for _, text in work])
        except UnavailableError:
            raise
        except Exception as error:  # noqa: BLE001 - the embedder may be the caller's own code
            return describe(error)
        done.vectors.update(zip((passage.id for passage, _ in work), vectors, strict=True))
        return None

    def save(self, tx: Transaction, positions: Sequence[int], done: Embedded) -> tuple[set[int], dict[int, str]]:
        # Meanwhile the model may have been switched, an episode forgotten, or the job done by another worker.
        if obstacle := self.obstacle(tx):
            raise ConflictError(obstacle)
        if done.vectors and tx.state.model is None:
            passages.switch_model(tx, self._model.name, self._model.dimensions)
        lacking = passages.unembedded_ids(tx, positions)
        if fresh := {id: vector for id, vector in done.vectors.items() if id in lacking}:
            passages.add_vectors(tx, fresh)
        unfinished = {position for id, position in lacking.items() if id not in fresh}
        return set(positions) - unfinished, done.errors


# The rules read this in a few seconds, well within a lease.
_CHARACTERS_A_ROUND = 200_000

Done = tuple[dict[int, Extraction], dict[int, str]]


class _Extracting:
    kind: jobs.Kind

    def obstacle(self, tx: Transaction) -> str | None:
        return None

    def load(self, tx: Transaction, positions: Sequence[int]) -> list[LogEntry]:
        return list(episodes.at(tx, episodes.fitting(tx, positions, _CHARACTERS_A_ROUND)).values())

    def compute(self, work: list[LogEntry]) -> Done:
        found, errors = {}, {}
        for entry in work:
            try:
                found[entry.position] = self._extract(entry)
            except UnavailableError:
                raise
            except Exception as error:  # noqa: BLE001 - one bad text or reply must not hold back the rest
                errors[entry.position] = describe(error)
        return found, errors

    def _extract(self, entry: LogEntry) -> Extraction:
        return rules.extract(entry)

    def save(self, tx: Transaction, positions: Sequence[int], done: Done) -> tuple[set[int], dict[int, str]]:
        # A job is gone if its episode was forgotten or replaced meanwhile, or another worker was quicker.
        # It has no lease if it was queued again because the episode was masked, which outdates this result.
        wanted = jobs.among(tx, self.kind, list(done[0]), leased=True)
        self._store(tx, {position: done[0][position] for position in sorted(wanted)})
        return wanted, done[1]

    def _store(self, tx: Transaction, found: Mapping[int, Extraction]) -> None:
        extractions.put(tx, {position: (one, topics_of(one)) for position, one in found.items()})


class RuleExtraction(_Extracting):
    kind: jobs.Kind = "extract"
    batch_size = 200
    lease_seconds: float | None = None

    def __init__(self, *, then_by_model: bool) -> None:
        self._then_by_model = then_by_model

    def _store(self, tx: Transaction, found: Mapping[int, Extraction]) -> None:
        super()._store(tx, found)
        if self._then_by_model:
            jobs.add(tx, list(found), ["interpret"])


class ModelExtraction(_Extracting):
    kind: jobs.Kind = "interpret"
    batch_size = 1

    def __init__(self, llm: Llm, timeout: float) -> None:
        self._llm = llm
        self.lease_seconds: float | None = jobs.LEASE_SECONDS + 2 * timeout

    def _extract(self, entry: LogEntry) -> Extraction:
        # A trace's text is a summary of our own, and gives no claims.
        if is_trace(entry):
            return rules.extract(entry)
        findings = self._llm.structured(llm.build_messages(entry), llm.Findings)
        return llm.merge(entry, rules.extract(entry), findings)

    def _store(self, tx: Transaction, found: Mapping[int, Extraction]) -> None:
        super()._store(tx, found)
        # Consolidation may have read these episodes before the model found their claims.
        strengths.change(tx, [position for position, one in found.items() if one.claims], consolidated=False)


def topics_of(found: Extraction) -> dict[str, str]:
    # "Tomorrow" is another day each time, so it ties nothing together.
    return {entity_key(mention.name): topic(mention) for mention in found.entities if mention.kind != "temporal"}
