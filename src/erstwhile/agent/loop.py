"""The tool loop. It only calls members of `ctx`, so guardrails, limits, approval and replay apply to it."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Literal, Protocol, TypeVar

from pydantic import BaseModel

from erstwhile.agent.members import Contexts, Llm, Request, Tools, tool_message
from erstwhile.agent.memories import Memories
from erstwhile.agent.results import Assembled, ChatResult, Failure, ToolCall, ToolMessage
from erstwhile.agent.values import failure
from erstwhile.errors import InvalidError
from erstwhile.types.base import JsonObject, from_json_text
from erstwhile.types.traces import Outcome

Output = TypeVar("Output", covariant=True)

_MAX_PARALLEL_CALLS = 8
_ADVICE_TOKENS = 200
_MAX_ERROR_CHARACTERS = 4000
_LAST_STEP = {"role": "user", "content": "No more tools can be called. Answer now, and say what is left undone."}
_FINAL_ANSWER = {"role": "user", "content": "Give your final answer as one JSON object."}


@dataclass(frozen=True)
class LoopResult(Generic[Output]):
    """The end of a tool loop.

    Attributes:
        content: The model's last text.
        output: An instance of the `output` model, or else the same text.
        stop_reason: `answered`; `max_steps` if the model had to stop calling tools; `refused`; or `truncated` if its
            answer reached the token limit.
        steps: The number of the model's turns.
        history: The whole conversation, to pass as `history` with the next task.
    """

    content: str
    output: Output
    stop_reason: Literal["answered", "max_steps", "refused", "truncated"]
    steps: int
    history: list[JsonObject]


class _Members(Protocol):
    """The part of `Context` that the loop uses."""

    run_id: str
    llm: Llm
    tools: Tools
    context: Contexts
    memory: Memories

    async def set_outcome(self, outcome: Outcome) -> None: ...


@dataclass
class ToolLoop:
    ctx: _Members
    task: str
    budget: int | None
    parallel: bool
    on_text: Callable[[str], object] | None
    options: JsonObject

    async def run(
        self, earlier: Sequence[Request], max_steps: int, output: type[BaseModel] | None, remember: bool
    ) -> LoopResult[Any]:
        if type(max_steps) is not int or max_steps < 1:
            raise InvalidError("max_steps must be a whole number of at least 1")
        ctx, request = self.ctx, {"role": "user", "content": self.task}
        history: list[JsonObject] = [*map(dict, earlier), request]
        for step in range(1, max_steps + 1):
            is_cut_short = step == max_steps > 1
            context = await ctx.context.assemble(self.task, [*history, *[_LAST_STEP] * is_cut_short], self.budget)
            if remember and step == 1:
                # The user's words are kept even if the run fails or is suspended.
                await ctx.memory.persistent.add_messages([request], conversation=ctx.run_id)
            options = self.options | (_without_calls(context) if step == max_steps else {})
            reply = await ctx.llm.chat(context.messages, tools=context.tools, on_text=self.on_text, **options)
            if not reply.tool_calls or step == max_steps:
                break
            history += [reply.message, *await self._answer_all(reply.tool_calls)]

        content = reply.content or reply.refusal or ""
        # A server may ignore tool_choice, and a call with no result would make the history unusable.
        history.append({"role": "assistant", "content": content} if reply.tool_calls else reply.message)
        stop_reason = _stop_reason(reply, is_cut_short)
        if stop_reason != "answered":
            await ctx.set_outcome("unknown")
        if remember and content.strip():
            answer = {"role": "assistant", "content": content}
            await ctx.memory.persistent.add_messages([request, answer], conversation=ctx.run_id)
        if output is None:
            return LoopResult(content, content, stop_reason, step, history)
        # A separate call, because many servers can't combine a response schema with tool calls.
        context = await ctx.context.assemble(self.task, [*history, _FINAL_ANSWER], self.budget)
        options = self.options | _without_calls(context)
        value = await ctx.llm.structured(context.messages, output, tools=context.tools, **options)
        return LoopResult(content, value, stop_reason, step, history)

    async def _answer_all(self, calls: Sequence[ToolCall]) -> list[ToolMessage]:
        slots = asyncio.Semaphore(_MAX_PARALLEL_CALLS if self.parallel else 1)

        async def answer(call: ToolCall) -> ToolMessage:
            async with slots:
                return await self._answer(call)

        tasks = [asyncio.create_task(answer(call)) for call in calls]
        try:
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    async def _answer(self, call: ToolCall) -> ToolMessage:
        """The tool's result. An error comes with what got earlier runs past it."""
        try:
            result = await self.ctx.tools.call(call)
        except InvalidError as error:
            # The call itself is malformed, as when it names no tool.
            return tool_message(call, failure(error.code, str(error)))
        message = tool_message(call, result)
        if isinstance(result, Failure) and result.status == "error":
            arguments, problem = from_json_text(call.function.get("arguments")), result.reason[:_MAX_ERROR_CHARACTERS]
            failed = {"tool": call.function.name, "args": arguments, "error": problem}
            advice = await self.ctx.memory.persistent.brief(calls=[failed], max_tokens=_ADVICE_TOKENS)
            if advice.get("text"):
                message["content"] += f"\n{advice.text}"
        return message


def _without_calls(context: Assembled) -> JsonObject:
    """The tools are still sent, because some APIs reject a history of calls without them."""
    return {"tool_choice": "none"} if context.tools else {}


def _stop_reason(reply: ChatResult, is_cut_short: bool) -> Literal["answered", "max_steps", "refused", "truncated"]:
    if reply.refusal:
        return "refused"
    if is_cut_short or reply.tool_calls:
        return "max_steps"
    return "truncated" if reply.finish_reason == "length" else "answered"
