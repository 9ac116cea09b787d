"""The methods for traces, consolidation and knowledge."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Unpack

from erstwhile.knowledge.revisions import Action
from erstwhile.methods.base import Methods
from erstwhile.operations import experience, knowledge, views
from erstwhile.types.consolidation import Consolidated, KnowledgePage, Suggestion
from erstwhile.types.episodes import EpisodeDetail, KnowledgeKind
from erstwhile.types.keywords import TraceKeywords
from erstwhile.types.knowledge import Competence, Fact, KnowledgeStatus, Plan, Source
from erstwhile.types.traces import Outcome

Statuses = KnowledgeStatus | Sequence[KnowledgeStatus] | None


class LearningMethods(Methods):
    def record(
        self, messages: Sequence[Mapping[str, Any]] | None = None, *, outcome: Outcome, **fields: Unpack[TraceKeywords]
    ) -> str:
        """Stores a run, as chat messages or as a `tool_graph`, and returns the id of its trace."""
        return self._run(experience.record, messages=messages, outcome=outcome, **fields).id

    def suggest(
        self,
        goal: str,
        calls: Sequence[str | Mapping[str, Any]] = (),
        *,
        k: int | None = None,
        scope: str | None = None,
        all_scopes: bool = False,
    ) -> Suggestion:
        """What earlier runs with such a goal did after such calls, and what went wrong for them."""
        return self._run(experience.suggest, goal=goal, calls=calls, k=k, scope=scope, all_scopes=all_scopes)

    def feedback(
        self,
        id: str,
        helpful: bool,
        *,
        scope: str | None = None,
        all_scopes: bool = False,
        request_id: str | None = None,
    ) -> EpisodeDetail:
        """Reports that a record helped, which reinforces it, or that it misled."""
        return self._run(
            experience.feedback, id=id, helpful=helpful, scope=scope, all_scopes=all_scopes, request_id=request_id
        )

    def consolidate(self, *, dry_run: bool = False, if_due: bool = False, seconds: float | None = None) -> Consolidated:
        """Learns from what is new, and prunes what has faded."""
        return self._run(knowledge.consolidate, dry_run=dry_run, if_due=if_due, seconds=seconds)

    def facts(
        self,
        subject: str | None = None,
        predicate: str | None = None,
        *,
        as_of: datetime | str | None = None,
        scope: str | None = None,
        all_scopes: bool = False,
    ) -> list[Fact]:
        """All the facts that hold now, or held at `as_of`."""
        pages = self._pages(
            knowledge.facts, subject=subject, predicate=predicate, as_of=as_of, scope=scope, all_scopes=all_scopes
        )
        return [fact for page in pages for fact in page.facts]

    def knowledge(
        self,
        type: KnowledgeKind | Sequence[KnowledgeKind] | None = None,
        *,
        status: Statuses = None,
        scope: str | None = None,
        all_scopes: bool = False,
        cursor: str | None = None,
        limit: int | None = None,
    ) -> KnowledgePage:
        """A page of knowledge; by default, of what is active or contested."""
        return self._run(
            views.list_knowledge,
            type=type,
            status=status,
            scope=scope,
            all_scopes=all_scopes,
            cursor=cursor,
            limit=limit,
        )

    def competences(
        self, *, status: Statuses = None, scope: str | None = None, all_scopes: bool = False
    ) -> list[Competence]:
        pages = self._pages(views.list_knowledge, type="competence", status=status, scope=scope, all_scopes=all_scopes)
        return [one for page in pages for one in page.competences]

    def plans(self, *, status: Statuses = None, scope: str | None = None, all_scopes: bool = False) -> list[Plan]:
        pages = self._pages(views.list_knowledge, type="plan", status=status, scope=scope, all_scopes=all_scopes)
        return [one for page in pages for one in page.plans]

    def sources(self, id: str, *, scope: str | None = None, all_scopes: bool = False) -> list[Source]:
        """Every episode that a piece of knowledge rests on, newest first."""
        return [
            one
            for page in self._pages(views.list_sources, id=id, scope=scope, all_scopes=all_scopes)
            for one in page.sources
        ]

    def revise(
        self,
        id: str,
        action: Action,
        *,
        object: str | None = None,
        content: str | None = None,
        rationale: str | None = None,
        actor: str | None = None,
        scope: str | None = None,
        all_scopes: bool = False,
        request_id: str | None = None,
    ) -> EpisodeDetail:
        """Supersedes, contests, retracts, restores or rewords knowledge, and returns the record that then stands."""
        change = {"object": object, "content": content, "rationale": rationale, "actor": actor}
        return self._run(
            knowledge.revise, id=id, action=action, scope=scope, all_scopes=all_scopes, request_id=request_id, **change
        )

    def pin(self, id: str, pinned: bool = True, *, scope: str | None = None, all_scopes: bool = False) -> EpisodeDetail:
        """Exempts a record from fading, or lets it go again."""
        return self._run(knowledge.pin, id=id, pinned=pinned, scope=scope, all_scopes=all_scopes)
