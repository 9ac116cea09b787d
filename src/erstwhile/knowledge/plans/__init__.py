"""Plans: the tool graphs that runs have in common."""

import re
from collections.abc import Sequence
from datetime import datetime

from erstwhile.knowledge import patterns
from erstwhile.knowledge.plans import extraction
from erstwhile.records.registry import Kind, SourceEpisode, register
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.records.views import state_labels
from erstwhile.text.json_text import compact_json, labels
from erstwhile.types.base import JsonObject
from erstwhile.types.knowledge import KnowledgeEntry, Plan, PlanGraph

_MERMAID_SAFE = re.compile(r"[\w .,:/-]")


class _Body(PlanGraph, patterns.Tallied):
    pass


class PlanKind(Kind[Plan]):
    name = "plan"
    plural = "plans"
    report_field = "plan_graphs_extracted"
    id_prefix = extraction.ID_PREFIX
    model = Plan
    body_model = _Body
    candidate_model = patterns.Tallied
    evidence_model = extraction.Shape

    def view(self, entry: KnowledgeEntry, common: JsonObject, now: datetime) -> Plan:
        return super().view(entry, common | {"mermaid": mermaid(PlanGraph.model_validate(entry.body))}, now)

    def render(self, record: Plan) -> str:
        about = state_labels(record) + labels(failure_rate=record.metrics.failure_rate, needs=record.constraints)
        lines = [f"{record.id} plan{about}: {compact_json(record.content.partition(' Steps: ')[0])}"]
        for node in record.nodes:
            after = ",".join(edge.source for edge in record.edges if edge.kind == "control" and edge.target == node.id)
            notes = (" repeats" if node.repeats else "") + (f" after {after}" if after else "")
            lines.append(f"  {node.id} {compact_json(node.op)} {compact_json(node.params)}{notes}")
        return "\n".join(lines)

    def extract(self, source: SourceEpisode) -> extraction.Shape | None:
        return source.extracted(extraction.shape_of)

    def learn(self, uow: UnitOfWork, sources: Sequence[SourceEpisode]) -> None:
        runs = [
            (run.entry, shape, run.trace.stated_graph)
            for run in patterns.latest_runs(uow, sources, self.name)
            if run.trace and (shape := run.extracted(self.extract))
        ]
        extraction.learn(uow, runs)

    def refresh(self, uow: UnitOfWork, entries: Sequence[KnowledgeEntry]) -> None:
        patterns.rebuild(uow, entries, extraction.describe)


register(PlanKind())


def mermaid(plan: PlanGraph) -> str:
    """A flowchart, with solid arrows for order and dotted ones for data."""
    lines = [f'{_label(node.id)}["{_label(node.op)}{" (repeats)" * node.repeats}"]' for node in plan.nodes]
    for edge in plan.edges:
        arrow = "-->" if edge.kind == "control" else f'-. "{_label(edge.argument or "data")}" .->'
        lines.append(f"{_label(edge.source)} {arrow} {_label(edge.target)}")
    return "\n    ".join(["flowchart TD", *lines])


def _label(text: str) -> str:
    return "".join(character if _MERMAID_SAFE.match(character) else f"#{ord(character)};" for character in text)
