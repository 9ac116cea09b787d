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


def detail(viewer: Viewer, id: str, scope: str | None) -> EpisodeDetail:
    record = find(viewer.tx, id, scope)
    if isinstance(record, KnowledgeEntry):
        return viewer.detail(record)
    strength = strengths.at(viewer.tx, [record.position])[record.position]
    return graph.detail(
        viewer.tx, record, salience(strength, viewer.retention, viewer.now), pruned_at(strength, viewer.retention)
    )
