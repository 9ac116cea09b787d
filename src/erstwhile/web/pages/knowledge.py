"""What was learned, a kind at a time, and the entities that it is about."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import get_args

from starlette.responses import Response

from erstwhile.model.episodes import KNOWLEDGE_KINDS
from erstwhile.model.knowledge import Fact, KnowledgeStatus
from erstwhile.tools import connections, inspecting, learning
from erstwhile.web.drawing import graphs
from erstwhile.web.drawing.axes import Axis
from erstwhile.web.visitor import Visitor

_SHOWN = 25
_NEIGHBOURS = 16


def listing(visitor: Visitor) -> Response:
    kind, status = visitor.asked("kind") or "fact", visitor.asked("status")
    page = visitor.run(
        inspecting.list_knowledge,
        type=kind,
        status=status or ["active", "contested", "scheduled", "superseded"],
        scope=visitor.asked("scope"),
        cursor=visitor.asked("cursor"),
        newest=True,
        limit=_SHOWN,
    )
    return visitor.show(
        "knowledge",
        page=page,
        kind=kind,
        kinds=KNOWLEDGE_KINDS,
        statuses=get_args(KnowledgeStatus),
        axis=time_axis(page.facts, visitor.service.local.now()),
    )


def entity(visitor: Visitor) -> Response:
    name, scope = visitor.asked("name"), visitor.asked("scope")
    if name is None:
        return visitor.go("/ui/knowledge")
    found = visitor.run(connections.entity, name=name, scope=scope, limit=15, sample=50)
    facts = visitor.run(learning.facts, subject=found.name, scope=found.scope, limit=_SHOWN)
    near = found.neighbours[:_NEIGHBOURS]
    down = 20 + 9 * len(near)
    return visitor.show(
        "entity",
        entity=found,
        facts=facts,
        axis=time_axis(facts.facts, visitor.service.local.now()),
        spokes=graphs.orbit(near, 200, down),
        down=down,
    )


def time_axis(facts: Sequence[Fact], now: datetime) -> Axis:
    """From the first period's start until now, and at least a week."""
    ends = (end for fact in facts for period in fact.periods for end in (period.valid_from, period.valid_to) if end)
    return Axis.over([now - timedelta(days=7), now, *ends])
