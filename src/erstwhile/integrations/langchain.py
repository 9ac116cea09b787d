"""Memory for LangChain's agents, as middleware, and for a model in a LangGraph graph."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

try:
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
    from langchain_core.language_models import LanguageModelInput
    from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, ToolMessage, convert_to_messages
    from langchain_core.prompt_values import PromptValue
    from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda, ensure_config
    from langgraph.runtime import Runtime, get_runtime
except ModuleNotFoundError as error:
    raise ImportError('this needs the langchain extra: in the clone, run pip install ".[langchain]"') from error

from erstwhile.integrations.adapter import Adapter, Id, Step, joined
from erstwhile.types.base import JsonObject

__all__ = ["ErstwhileMiddleware"]


class ErstwhileMiddleware(Adapter[Runtime[Any]], AgentMiddleware[Any, Any, Any]):
    """For `create_agent(middleware=[...])`. A function for `scope` or `conversation` takes LangGraph's `Runtime`.

    The default conversation is the `thread_id`.
    """

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        step = self._before(request.runtime, partial(_converted, request.messages), _thread())
        response = handler(request.override(system_message=_system(request.system_message, step)))
        self._after(step, partial(_reply, response))
        return response

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]
    ) -> ModelResponse[Any]:
        step = await self._abefore(request.runtime, partial(_converted, request.messages), _thread())
        response = await handler(request.override(system_message=_system(request.system_message, step)))
        await self._aafter(step, partial(_reply, response))
        return response

    def wrap(self, model: Runnable[LanguageModelInput, AIMessage]) -> Runnable[LanguageModelInput, AIMessage]:
        """A chat model with memory, for a graph's own nodes. Bind its tools first."""

        def invoke(input: LanguageModelInput, config: RunnableConfig) -> AIMessage:
            messages = _as_messages(input)
            step = self._before(_runtime(), partial(_converted, messages), _thread())
            reply = model.invoke(_with_brief(messages, step), config)
            self._after(step, partial(_converted, [reply]))
            return reply

        async def ainvoke(input: LanguageModelInput, config: RunnableConfig) -> AIMessage:
            messages = _as_messages(input)
            step = await self._abefore(_runtime(), partial(_converted, messages), _thread())
            reply = await model.ainvoke(_with_brief(messages, step), config)
            await self._aafter(step, partial(_converted, [reply]))
            return reply

        return RunnableLambda(invoke, ainvoke, name="erstwhile")


def _thread() -> Id | None:
    thread: Id | None = ensure_config().get("configurable", {}).get("thread_id")
    return thread


def _runtime() -> Runtime[Any]:
    """An empty one outside a graph."""
    with suppress(RuntimeError, KeyError):
        return get_runtime() or Runtime()
    return Runtime()


def _as_messages(input: LanguageModelInput) -> list[BaseMessage]:
    if isinstance(input, PromptValue):
        return input.to_messages()
    return convert_to_messages([input] if isinstance(input, str) else input)


def _system(message: SystemMessage | None, step: Step | None) -> SystemMessage | None:
    if not (step and step.text):
        return message
    if message is None:
        return SystemMessage(step.text)
    if isinstance(message.content, str):
        return message.model_copy(update={"content": joined(message.content, step.text)})
    return message.model_copy(update={"content": [*message.content, {"type": "text", "text": step.text}]})


def _with_brief(messages: list[BaseMessage], step: Step | None) -> list[BaseMessage]:
    first = messages[0] if messages and isinstance(messages[0], SystemMessage) else None
    system = _system(first, step)
    return [system, *messages[first is not None :]] if system else messages


def _reply(response: ModelResponse[Any]) -> Iterator[JsonObject]:
    if response.structured_response is None:
        return _converted(response.result)
    # The call that carries a structured answer is no action.
    return iter([{"role": "assistant", "content": message.text} for message in response.result[:1]])


def _converted(messages: Sequence[BaseMessage]) -> Iterator[JsonObject]:
    for message in messages:
        # Middleware writes its summary of earlier turns as a human message.
        if message.additional_kwargs.get("lc_source"):
            continue
        fields: JsonObject = {"role": getattr(message, "role", None), "type": message.type, "content": message.text}
        if isinstance(message, ToolMessage):
            fields |= {"tool_call_id": message.tool_call_id, "status": message.status}
        elif isinstance(message, AIMessage):
            fields["tool_calls"] = message.tool_calls
        yield fields | {"name": message.name}
