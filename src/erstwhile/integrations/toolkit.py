"""The tools for a hand-written loop: their schemas as OpenAI and Anthropic take them, and the answers to calls."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from anyio import to_thread
from pydantic import BaseModel

from erstwhile import operations
from erstwhile.async_memory import AsyncMemory
from erstwhile.errors import ErstwhileError, InvalidError, NotFoundError, quoted, suggestion
from erstwhile.integrations.base import blocking
from erstwhile.memory import Memory
from erstwhile.operations import model_calls
from erstwhile.types.base import JsonObject, from_json_text

__all__ = ["Toolkit"]

ToolCall = Mapping[str, Any] | BaseModel


class Toolkit:
    """Some of a memory's tools, for a model to call.

    Args:
        tools: Groups or single tools. Default: those that the MCP server offers.
        scope: Every call gets this scope, whatever the model asks for. Tools that take none are left out.
    """

    def __init__(
        self, memory: Memory | AsyncMemory, tools: Iterable[str] = operations.AGENT_GROUPS, *, scope: str | None = None
    ) -> None:
        self._memory = blocking(memory)
        self._scope = scope
        self._offered = {
            one.name: one
            for one in operations.chosen([tools] if isinstance(tools, str) else tools)
            if operations.is_offered(one, self._memory.config) and (scope is None or "scope" in one.input.model_fields)
        }

    def openai(self) -> list[Any]:
        """For `tools` in OpenAI's Chat Completions."""
        return [{"type": "function", "function": one} for one in self._described("parameters")]

    def openai_responses(self) -> list[Any]:
        """For `tools` in OpenAI's Responses. Strict mode can't express optional or free-form arguments."""
        return [{"type": "function", **one, "strict": False} for one in self._described("parameters")]

    def anthropic(self) -> list[Any]:
        """For `tools` in Anthropic's Messages."""
        return self._described("input_schema")

    def handles(self, call: ToolCall) -> bool:
        """Whether this is a call to one of these tools, rather than to one of the loop's own or no call at all."""
        fields = _plain(call)
        return _is_call(fields) and (fields.get("function") or fields).get("name") in self._offered

    def answer(self, call: ToolCall) -> Any:
        """Makes a model's call, and gives the message or block that answers it in the same API.

        What the model got wrong comes back as text that it can act on, and is not raised.
        """
        fields = _plain(call)
        if not _is_call(fields):
            raise InvalidError("this is no tool call: give one of tool_calls, or a function_call or tool_use item")
        named = fields.get("function") or fields
        try:
            reply = self._call(str(named.get("name")), named.get("arguments", named.get("input")))
        except ErstwhileError as error:
            reply = error.reply()
        text = reply["llmContent"]
        if fields.get("type") == "tool_use":
            return {"type": "tool_result", "tool_use_id": fields["id"], "content": text, "is_error": "error" in reply}
        if fields.get("type") == "function_call":
            return {"type": "function_call_output", "call_id": fields["call_id"], "output": text}
        return {"role": "tool", "tool_call_id": fields["id"], "content": text}

    async def aanswer(self, call: ToolCall) -> Any:
        """`answer`, off the event loop."""
        return await to_thread.run_sync(self.answer, call)

    def _described(self, schema_field: str) -> list[JsonObject]:
        described = []
        for one in self._offered.values():
            schema = model_calls.input_schema(one)
            if self._scope is not None:
                for holder in (schema, *schema.get("$defs", {}).values()):
                    holder.get("properties", {}).pop("scope", None)
            described.append({"name": one.name, "description": one.description, schema_field: schema})
        return described

    def _call(self, name: str, arguments: Any) -> JsonObject:
        if name not in self._offered:
            raise NotFoundError(f"the tool {quoted(name)} is unknown; {suggestion(name, self._offered)}")
        try:
            arguments = json.loads(arguments.strip() or "{}") if isinstance(arguments, str) else arguments or {}
        except (ValueError, RecursionError) as error:
            raise InvalidError(f"the arguments are not valid JSON: {error}") from None
        model_calls.check(self._offered[name], arguments)
        if self._scope is not None and isinstance(arguments, dict):
            own = {"scope": self._scope}
            arguments = arguments | own
            if isinstance(batch := from_json_text(arguments.get("episodes")), list):
                arguments["episodes"] = [one | own if isinstance(one, dict) else one for one in batch]
        return self._memory.call(name, arguments)


def _plain(call: ToolCall) -> Mapping[str, Any]:
    return call.model_dump() if isinstance(call, BaseModel) else call


def _is_call(fields: Mapping[str, Any]) -> bool:
    return fields.get("type") in ("tool_use", "function_call") or isinstance(fields.get("function"), Mapping)
