"""The ctx that a handler receives."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any, overload

from pydantic import BaseModel

from erstwhile.agent import members
from erstwhile.agent.loop import LoopResult, ToolLoop
from erstwhile.agent.members import Request
from erstwhile.agent.memories import Memories
from erstwhile.agent.results import Reply, Workspace
from erstwhile.providers.structured import Model
from erstwhile.types.base import JsonObject
from erstwhile.types.traces import Outcome


class Context:
    """A handler's interface to its run. Every method is awaited, except `llm.stream` and those of `state` and `log`."""

    def __init__(self, channel: members.Channel, attributes: JsonObject) -> None:
        self._channel = channel
        self.input = Reply(deepcopy(attributes["input"]))
        self.run_id: str = attributes["run_id"]
        self.parent_run_id: str | None = attributes["parent_run_id"]
        self.workspace = Workspace(deepcopy(attributes["workspace"]))
        self.model: str | None = attributes["model"]
        self.llm = members.Llm(channel)
        self.tools = members.Tools(channel)
        self.context = members.Contexts(channel)
        self.memory = Memories(channel)
        self.state = members.State()
        self.files = members.Files(channel)
        self.git = members.Git(channel)
        self.shadow_git = members.ShadowGit(channel)
        self.children = members.Children(channel)
        self.events = members.Events(channel)
        self.log = members.Log(channel)
        self.checkpoint = members.Checkpoints(channel, self.state)

    async def set_outcome(self, outcome: Outcome) -> None:
        """Says how the task went, which decides what is learned from the run. The last call counts."""
        await self._channel.call("outcome.set", {"outcome": outcome})

    @overload
    async def loop(
        self,
        task: str,
        *,
        output: None = None,
        history: Sequence[Request] = (),
        max_steps: int = 20,
        budget: int | None = None,
        parallel: bool = True,
        remember: bool | None = None,
        on_text: Callable[[str], object] | None = None,
        **options: object,
    ) -> LoopResult[str]: ...

    @overload
    async def loop(
        self,
        task: str,
        *,
        output: type[Model],
        history: Sequence[Request] = (),
        max_steps: int = 20,
        budget: int | None = None,
        parallel: bool = True,
        remember: bool | None = None,
        on_text: Callable[[str], object] | None = None,
        **options: object,
    ) -> LoopResult[Model]: ...

    async def loop(
        self,
        task: str,
        *,
        output: type[BaseModel] | None = None,
        history: Sequence[Request] = (),
        max_steps: int = 20,
        budget: int | None = None,
        parallel: bool = True,
        remember: bool | None = None,
        on_text: Callable[[str], object] | None = None,
        **options: object,
    ) -> LoopResult[Any]:
        """Lets the model call the run's tools until it answers the task. Each of its turns includes the brief.

        Args:
            output: A pydantic model for the answer, which takes one more model call.
            history: The earlier turns of the conversation.
            max_steps: The most turns that the model gets. In the last, it can't call tools.
            budget: The tokens of each turn's context. Default: 8,000.
            parallel: Whether the calls of one turn run concurrently.
            remember: Whether to store the task as the user's message, with the answer. By default, a run does so if
                it has a scope and is not a child.
            on_text: Gets each piece of the model's text as it arrives.
            options: Passed to `llm.chat`.
        """
        if remember is None:
            remember = self.workspace.get("scope") is not None and self.parent_run_id is None
        return await ToolLoop(self, task, budget, parallel, on_text, options).run(history, max_steps, output, remember)
