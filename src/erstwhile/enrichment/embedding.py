"""The job that gives each passage its vector."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

from erstwhile.errors import ConflictError, UnavailableError
from erstwhile.log.indexing import embedded_text, indexed_at
from erstwhile.providers.embedding import EmbeddingModel, describe
from erstwhile.store import Store, Transaction, passages
from erstwhile.store.base import Passage
from erstwhile.store.columns import Vector
from erstwhile.store.jobs import Kind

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
        return self._model.obstacle(tx.state.model, tx.state.dimensions)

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
