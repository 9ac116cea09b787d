"""Rebuilding a workspace's indexes from its log, under this process's model."""

from erstwhile.errors import UnavailableError
from erstwhile.log import indexing
from erstwhile.model.filters import Selection
from erstwhile.providers.embedding import EmbeddingModel, describe
from erstwhile.store import Store, Transaction, episodes, jobs, knowledge, passages, tasks, walking
from erstwhile.store.base import batches

_EPISODES_A_STEP = 200


def check(model: EmbeddingModel | None) -> None:
    """Tries the model, before any vectors are given up for it."""
    try:
        if model is not None:
            model.documents(["probe"])
    except Exception as error:
        raise UnavailableError(f"nothing was changed, because the embedder fails: {describe(error)}") from error


def begin(tx: Transaction, model: EmbeddingModel | None) -> None:
    # The jobs go in with the switch, so that a reindex that is killed still ends with every vector in place.
    passages.switch_model(tx, model.name if model else None, model.dimensions if model else None)
    positions = episodes.current_positions(tx)
    jobs.remove(tx, positions, jobs.INDEXING)
    jobs.add(tx, positions)
    learned = knowledge.indexed_positions(tx)
    jobs.remove(tx, learned)
    jobs.add(tx, learned, ["embed"])


def rebuild(store: Store, workspace: str) -> None:
    """Rebuilds the keyword index in short steps, so that recall and writes go on meanwhile."""
    with store.read(workspace) as tx:
        positions, learned = walking.positions(tx, Selection()), knowledge.indexed_positions(tx)
    for some in batches(positions, _EPISODES_A_STEP):
        with store.write(workspace) as tx:
            entries = [entry for _, entry in sorted(episodes.at(tx, some).items())]
            indexing.unindex(tx, some)
            indexing.index(tx, [entry for entry in entries if not entry.replaced_by])
            tasks.remove(tx, some)
            tasks.add(tx, entries)
    for some in batches(learned, _EPISODES_A_STEP):
        with store.write(workspace) as tx:
            indexing.unindex(tx, some)
            indexing.index_knowledge(
                tx, [entry for _, entry in sorted(knowledge.at(tx, some).items()) if entry.is_indexed]
            )
