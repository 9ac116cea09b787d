"""Tools for a hand-written agent loop: their schemas in OpenAI's and Anthropic's formats, and running their calls."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from anyio import to_thread
from pydantic import BaseModel

from erstwhile import operations
from erstwhile.async_memory import AsyncMemory
from erstwhile.errors import ErstwhileError, InvalidError, NotFoundError, quoted, suggestion
from erstwhile.integrations.base import sync_memory
from erstwhile.memory import Memory
from erstwhile.operations import model_calls, tool_lists
from erstwhile.types.base import JsonObject, from_json_text
from erstwhile.types.filters import scope_name

__all__ = ["Toolkit"]

ToolCall = Mapping[str, Any] | BaseModel


class Toolkit:
    """Some of a memory's tools, for a model to call.

    Args:
        tools: Groups, single tools, or `compact` for the short list. Default: those that the MCP server offers.
        scope: Every call gets this scope, whatever the model asks for. Tools without a scope are left out.
    """

    def __init__(
        self, memory: Memory | AsyncMemory, tools: Iterable[str] = operations.AGENT_GROUPS, *, scope: str | None = None
    ) -> None:
        self._memory = sync_memory(memory)
        self._scope = None if scope is None else scope_name(scope)
        names = [tools] if isinstance(tools, str) else list(tools)
        self._is_compact = tool_lists.COMPACT in names
        offered = tool_lists.offered(names, self._memory.config, is_scope_fixed=scope is not None)
        self._offered = {operation.name: operation for operation in offered}

    def openai(self) -> list[Any]:
        """For `tools` in OpenAI's Chat Completions."""
        return [{"type": "function", "function": definition} for definition in self._definitions("parameters")]

    def openai_responses(self) -> list[Any]:
        """For `tools` in OpenAI's Responses. Strict mode can't express optional or free-form arguments."""
        return [{"type": "function", **definition, "strict": False} for definition in self._definitions("parameters")]

    def anthropic(self) -> list[Any]:
        """For `tools` in Anthropic's Messages."""
        return self._definitions("input_schema")

    def handles(self, call: ToolCall) -> bool:
        """Whether this is a call to one of these tools, as opposed to another tool or an item that isn't a call."""
        fields = _as_mapping(call)
        return _is_call(fields) and (fields.get("function") or fields).get("name") in self._offered

    def answer(self, call: ToolCall) -> Any:
        """Runs a model's tool call, and returns the result as a message or block for the same API.

        A mistake in the call is not raised. It is returned as text, so that the model can correct it.
        """
        fields = _as_mapping(call)
        if not _is_call(fields):
            raise InvalidError("this is not a tool call: pass one of tool_calls, or a function_call or tool_use item")
        function = fields.get("function") or fields
        try:
            reply = self._call(str(function.get("name")), function.get("arguments", function.get("input")))
        except ErstwhileError as error:
            reply = error.reply()
        text = reply["llmContent"]
        if fields.get("type") == "tool_use":
            return {"type": "tool_result", "tool_use_id": fields["id"], "content": text, "is_error": "error" in reply}
        if fields.get("type") == "function_call":
            return {"type": "function_call_output", "call_id": fields["call_id"], "output": text}
        return {"role": "tool", "tool_call_id": fields["id"], "content": text}

    async def aanswer(self, call: ToolCall) -> Any:
        """Runs `answer` in a worker thread."""
        return await to_thread.run_sync(self.answer, call)

    def _definitions(self, schema_field: str) -> list[JsonObject]:
        definitions = []
        for operation in self._offered.values():
            is_scope_fixed = self._scope is not None
            schema = tool_lists.input_schema(operation, compact=self._is_compact, is_scope_fixed=is_scope_fixed)
            definitions.append({"name": operation.name, "description": operation.description, schema_field: schema})
        return definitions

    def _call(self, name: str, arguments: Any) -> JsonObject:
        if name not in self._offered:
            raise NotFoundError(f"the tool {quoted(name)} is unknown; {suggestion(name, self._offered)}")
        try:
            arguments = json.loads(arguments.strip() or "{}") if isinstance(arguments, str) else arguments or {}
        except (ValueError, RecursionError) as error:
            raise InvalidError(f"the arguments are not valid JSON: {error}") from None
        arguments = model_calls.checked(self._offered[name], arguments)
        if self._scope is not None and isinstance(arguments, dict):
            fixed_scope = {"scope": self._scope}
            arguments = arguments | fixed_scope
            if isinstance(batch := from_json_text(arguments.get("episodes")), list):
                arguments["episodes"] = [
                    episode | fixed_scope if isinstance(episode, dict) else episode for episode in batch
                ]
        return self._memory.call(name, arguments, fixed_scope=self._scope)


def _as_mapping(call: ToolCall) -> Mapping[str, Any]:
    return call.model_dump() if isinstance(call, BaseModel) else call


def _is_call(fields: Mapping[str, Any]) -> bool:
    return fields.get("type") in ("tool_use", "function_call") or isinstance(fields.get("function"), Mapping)
