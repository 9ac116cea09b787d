"""One episode or piece of knowledge, and what forgetting it would do."""

from typing import Any

from starlette.responses import Response

from erstwhile.model.episodes import KNOWLEDGE_KINDS, Episode
from erstwhile.model.knowledge import Competence, Fact, Knowledge, Plan
from erstwhile.model.lessons import Lesson
from erstwhile.model.runs import RUN_ID
from erstwhile.model.traces import trace_of
from erstwhile.tools import foreseeing, inspecting, memory
from erstwhile.web.drawing import graphs
from erstwhile.web.drawing.axes import Axis
from erstwhile.web.formats import address
from erstwhile.web.pages.knowledge import time_axis
from erstwhile.web.visitor import Visitor

_SHAPES: dict[str, type[Knowledge]] = {"fact": Fact, "competence": Competence, "plan": Plan, "lesson": Lesson}


def show(visitor: Visitor) -> Response:
    if RUN_ID.fullmatch(visitor.id):
        return visitor.go(address(visitor.id, "runs"))
    record, curve = visitor.run(memory.get, id=visitor.id), visitor.run(foreseeing.salience_curve, id=visitor.id)
    values: dict[str, Any] = {"record": record, "curve": curve, "span": Axis.over(one.at for one in curve.points)}
    if record.type not in KNOWLEDGE_KINDS:
        episode: Episode = record
        return visitor.show("episode", trace=trace_of(episode), **values)
    known = _SHAPES[record.type].model_validate(record.model_dump())
    if isinstance(known, Fact):
        values["axis"] = time_axis([known], visitor.service.local.now())
    if isinstance(known, Plan):
        values["drawn"] = graphs.plan(known)
    sources = visitor.run(inspecting.list_sources, id=record.id, cursor=visitor.asked("cursor"), limit=8)
    return visitor.show("learned", known=known, sources=sources, **values)


def forget(visitor: Visitor) -> Response:
    return visitor.show("forget", loss=visitor.run(foreseeing.forget_preview, id=visitor.id))
