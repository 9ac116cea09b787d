"""The methods of task memory."""

from typing import Unpack

from erstwhile.methods.base import Methods
from erstwhile.methods.learning import Statuses
from erstwhile.operations import task_memory, views
from erstwhile.types.keywords import LessonKeywords, ScopeKeyword
from erstwhile.types.lessons import Cleared, Learned, Lesson, Retrieved


class LessonMethods(Methods):
    def retrieve(
        self,
        query: str,
        k: int | None = None,
        *,
        algorithm: str | None = None,
        scope: str | None = None,
        all_scopes: bool = False,
    ) -> Retrieved:
        """The lessons that bear on a task, best first, and the `retrieval_id` by which to credit them."""
        return self._run(
            task_memory.retrieve, query=query, k=k, algorithm=algorithm, scope=scope, all_scopes=all_scopes
        )

    def learn(self, content: str, **fields: Unpack[LessonKeywords]) -> Learned:
        """Stores a lesson. It can be retrieved as soon as this returns."""
        return self._run(task_memory.learn, content=content, **fields)

    def lessons(self, *, status: Statuses = None, scope: str | None = None, all_scopes: bool = False) -> list[Lesson]:
        pages = self._pages(views.list_knowledge, type="lesson", status=status, scope=scope, all_scopes=all_scopes)
        return [one for page in pages for one in page.lessons]

    def clear_lessons(self, *, confirm: bool = False, **scope: Unpack[ScopeKeyword]) -> Cleared:
        """Erases the shared lessons, one scope's, or all scopes'. Without `confirm`, only counts them."""
        return self._run(task_memory.clear, confirm=confirm, **scope)
