"""Finding a record by its id, whether it is an episode or knowledge."""

from erstwhile.errors import NotFoundError, quoted
from erstwhile.knowledge import views
from erstwhile.knowledge.views import Viewer
from erstwhile.log import reading
from erstwhile.model.episodes import EpisodeDetail, LogEntry
from erstwhile.model.knowledge import KnowledgeEntry
from erstwhile.model.salience import pruned_at, salience
from erstwhile.model.scopes import SHARED, out_of_scope
from erstwhile.recall import graph
from erstwhile.store import Transaction, episodes, evidence, knowledge, strengths


def find(tx: Transaction, id: str) -> LogEntry | KnowledgeEntry:
    try:
        return views.find(tx, id) or reading.get(tx, id)
    except NotFoundError:
        held = episodes.with_ids(tx, [id]).get(id) or knowledge.with_ids(tx, [id]).get(id)
        if held and held.scope and tx.scopes == SHARED:
            raise out_of_scope(f"the record {quoted(id)}", tx.scopes) from None
        left = knowledge.with_ids(tx, [support.record for support in evidence.from_sources(tx, [id])]).values()
        if not held and any(entry.scope in tx.scopes for entry in left):
            raise NotFoundError(
                f"the episode {quoted(id)} faded and was pruned; what was learned from it stays"
            ) from None
        raise


def to_change(tx: Transaction, id: str) -> LogEntry | KnowledgeEntry:
    record = find(tx, id)
    if record.scope not in tx.scopes.owned:
        raise out_of_scope(f"the record {quoted(id)}", tx.scopes)
    return record


def detail(viewer: Viewer, id: str) -> EpisodeDetail:
    record = find(viewer.tx, id)
    if isinstance(record, KnowledgeEntry):
        return viewer.detail(record)
    strength = strengths.at(viewer.tx, [record.position])[record.position]
    return graph.detail(
        viewer.tx, record, salience(strength, viewer.retention, viewer.now), pruned_at(strength, viewer.retention)
    )
