"""Finding a record by its id, whether it is an episode or knowledge."""

from erstwhile.errors import NotFoundError, quoted
from erstwhile.knowledge import views
from erstwhile.knowledge.views import Viewer
from erstwhile.log import reading
from erstwhile.model.episodes import EpisodeDetail, LogEntry
from erstwhile.model.knowledge import KnowledgeEntry
from erstwhile.model.salience import pruned_at, salience
from erstwhile.recall import graph
from erstwhile.store import Transaction, episodes, evidence, knowledge, strengths


def find(tx: Transaction, id: str, scope: str | None) -> LogEntry | KnowledgeEntry:
    try:
        return views.find(tx, id, scope) or reading.get(tx, id, scope)
    except NotFoundError:
        left = knowledge.with_ids(tx, [one.record for one in evidence.from_sources(tx, [id])]).values()
        if any(scope is None or entry.scope in (scope, None) for entry in left) and not episodes.existing(tx, [id]):
            raise NotFoundError(
                f"the episode {quoted(id)} faded and was pruned; what was learned from it stays"
            ) from None
        raise


def to_change(tx: Transaction, id: str, scope: str | None) -> LogEntry | KnowledgeEntry:
    """A scope sees the unscoped records, but they aren't its own to change."""
    record = find(tx, id, scope)
    if scope not in (None, record.scope):
        raise NotFoundError(f"the record {quoted(id)} is not in the scope {quoted(scope)}")
    return record


def detail(viewer: Viewer, id: str, scope: str | None) -> EpisodeDetail:
    record = find(viewer.tx, id, scope)
    if isinstance(record, KnowledgeEntry):
        return viewer.detail(record)
    strength = strengths.at(viewer.tx, [record.position])[record.position]
    return graph.detail(
        viewer.tx, record, salience(strength, viewer.retention, viewer.now), pruned_at(strength, viewer.retention)
    )
