"""Memory for a Pydantic AI agent, as a capability."""

from collections.abc import Collection, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, Self

try:
    from pydantic_ai import RunContext, messages
    from pydantic_ai.capabilities import AbstractCapability
    from pydantic_ai.models import ModelRequestContext
except ModuleNotFoundError as error:
    raise ImportError('this needs the pydantic-ai extra: in the clone, run pip install ".[pydantic-ai]"') from error

from erstwhile.integrations.adapter import Adapter, Step
from erstwhile.types.base import JsonObject

__all__ = ["ErstwhileCapability"]


class ErstwhileCapability(Adapter[RunContext[Any]], AbstractCapability[Any]):
    """For `Agent(capabilities=[...])`. A function for `scope` or `conversation` takes the `RunContext`."""

    # A list, because a run may copy its capability, and the copies must share the step.
    _pending: list[Step | None]

    @classmethod
    def get_serialization_name(cls) -> None:
        """An agent's spec can't hold a memory."""

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        capability = copy(self)
        capability._pending = []
        return capability

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        history = partial(_converted, request_context.messages, _output_tools(request_context), ctx.prompt)
        step = await self._abefore(ctx, history)
        self._pending[:] = [step]
        if not (step and step.text):
            return request_context
        parameters = request_context.model_request_parameters
        parts = [*(parameters.instruction_parts or ()), messages.InstructionPart(step.text, dynamic=True)]
        return replace(request_context, model_request_parameters=replace(parameters, instruction_parts=parts))

    async def after_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, response: messages.ModelResponse
    ) -> messages.ModelResponse:
        if self._pending:
            await self._aafter(self._pending.pop(), partial(_converted, [response], _output_tools(request_context)))
        return response


def _output_tools(request_context: ModelRequestContext) -> set[str]:
    """The tools that carry a structured answer. Calling one is no action."""
    return {tool.name for tool in request_context.model_request_parameters.output_tools}


def _converted(
    history: Sequence[messages.ModelMessage], output_tools: Collection[str], prompt: object = None
) -> Iterator[JsonObject]:
    for message in history:
        if isinstance(message, messages.ModelResponse):
            calls = [
                {"id": call.tool_call_id, "name": call.tool_name, "args": call.args}
                for call in message.tool_calls
                if call.tool_name not in output_tools
            ]
            yield {"role": "assistant", "content": message.text or "", "tool_calls": calls}
            continue
        follows_result = False
        for part in message.parts:
            # A tool's additional content comes as a user's prompt after its result.
            if isinstance(part, messages.UserPromptPart) and (not follows_result or part.content == prompt):
                items = [part.content] if isinstance(part.content, str) else part.content
                texts = [item.content if isinstance(item, messages.TextContent) else item for item in items]
                yield {"role": "user", "content": [text for text in texts if isinstance(text, str)]}
            elif isinstance(part, messages.ToolReturnPart):
                follows_result |= part.tool_name not in output_tools
                status = "success" if part.outcome == "success" else "error"
                content = part.model_response_str(wrap_if_error=False)
                yield {"role": "tool", "tool_call_id": part.tool_call_id, "content": content, "status": status}
