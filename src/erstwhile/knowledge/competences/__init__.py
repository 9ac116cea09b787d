"""Competences: the tool sequences that work for a kind of goal."""

from collections.abc import Sequence

from erstwhile.knowledge import patterns
from erstwhile.knowledge.competences import extraction
from erstwhile.knowledge.plans.extraction import plan_id, shape_of
from erstwhile.records.registry import Kind, SourceEpisode, register
from erstwhile.records.unit_of_work import UnitOfWork
from erstwhile.records.views import state_labels
from erstwhile.text.json_text import compact_json
from erstwhile.traces.memory_calls import without_memory_calls
from erstwhile.traces.sketches import Sketch, sketch
from erstwhile.types.knowledge import Competence, KnowledgeEntry, Skill


class _Body(Skill, patterns.Tallied):
    pass


class CompetenceKind(Kind[Competence]):
    name = "competence"
    plural = "competences"
    report_field = "competence_extracted"
    id_prefix = extraction.ID_PREFIX
    model = Competence
    body_model = _Body
    candidate_model = patterns.Tallied
    evidence_model = Sketch
    # Two stores may have assigned the same run to different competences.
    one_record_per_source = True
    # Suggestions read a candidate's evidence long after its traces are pruned.
    keeps_candidates = True

    def render(self, record: Competence) -> str:
        outcomes = f"worked {record.performance.success_count}, failed {record.performance.failure_count}"
        return f"{record.id} competence ({outcomes}){state_labels(record)}: {compact_json(record.content)}"

    def extract(self, source: SourceEpisode) -> Sketch | None:
        if source.trace is None or not (trace := without_memory_calls(source.trace)).tool_graph:
            return None
        shape = source.extracted(shape_of)
        return sketch(trace, plan_id(source.entry.scope, shape) if shape else None)

    def learn(self, uow: UnitOfWork, sources: Sequence[SourceEpisode]) -> None:
        runs = patterns.latest_runs(uow, sources, self.name)
        extraction.learn(uow, [(run.entry, summary) for run in runs if (summary := run.extracted(self.extract))])

    def refresh(self, uow: UnitOfWork, entries: Sequence[KnowledgeEntry]) -> None:
        patterns.rebuild(uow, entries, extraction.describe)


register(CompetenceKind())
