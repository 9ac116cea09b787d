"""The methods for contexts and for the record of runs."""

from collections.abc import Mapping, Sequence
from typing import Any

from erstwhile.methods.base import Methods
from erstwhile.operations import context, runs
from erstwhile.types.runs import Assembled, RunDetail, RunPage, RunStatus


class RunMethods(Methods):
    def assemble(
        self,
        task: str,
        history: Sequence[Mapping[str, Any]] = (),
        budget: int | None = None,
        *,
        tools: Sequence[Mapping[str, Any]] = (),
        rules: Sequence[str] = (),
        scope: str | None = None,
        all_scopes: bool = False,
    ) -> Assembled:
        """The messages and tools for a model call, with what memory holds on the task, within a budget of tokens."""
        return self._run(
            context.context_assemble,
            task=task,
            history=history,
            budget=budget,
            tools=tools,
            rules=rules,
            scope=scope,
            all_scopes=all_scopes,
        )

    def runs(
        self,
        *,
        agent: str | None = None,
        status: RunStatus | None = None,
        scope: str | None = None,
        all_scopes: bool = False,
        cursor: str | None = None,
        limit: int | None = None,
    ) -> RunPage:
        """A page of runs, newest first."""
        return self._run(
            runs.list_runs, agent=agent, status=status, scope=scope, all_scopes=all_scopes, cursor=cursor, limit=limit
        )

    def get_run(self, id: str) -> RunDetail:
        """A run with its children and all its steps."""
        pages = list(self._pages(runs.get_run, id=id))
        return pages[-1].model_copy(update={"steps": [step for page in pages for step in page.steps]})
