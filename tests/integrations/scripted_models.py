"""One script, played as each framework's model and as the providers' HTTP APIs."""

import json
from collections import deque
from contextlib import contextmanager
from itertools import count

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from tests.support import endpoint


class Script:
    """A reply is a text, or a tool's name and arguments. `prompts` has each call's system prompt, `sent` the rest."""

    def __init__(self):
        self.replies, self.prompts, self.sent, self._numbers = deque(), [], [], count(1)

    def answer(self, prompt, rest):
        """A text and None, or None and a call's id, name and arguments."""
        self.prompts.append(prompt or "")
        self.sent.append(str(rest))
        reply = self.replies.popleft() if self.replies else "Noted."
        return (reply, None) if isinstance(reply, str) else (None, (f"c{next(self._numbers)}", *reply))


def langchain_model(script):
    class Model(BaseChatModel):
        @property
        def _llm_type(self):
            return "scripted"

        def bind_tools(self, tools, **_):
            return self

        def _generate(self, messages, stop=None, run_manager=None, **_):
            has_prompt = messages[0].type == "system"
            text, call = script.answer(messages[0].text * has_prompt, messages[has_prompt:])
            calls = [dict(zip(("id", "name", "args"), call, strict=True))] if call else []
            return ChatResult(generations=[ChatGeneration(message=AIMessage(text or "", tool_calls=calls))])

        def _stream(self, messages, stop=None, run_manager=None, **_):
            reply = self._generate(messages).generations[0].message
            for half in halves(reply.text):
                yield ChatGenerationChunk(message=AIMessageChunk(half))
            for call in reply.tool_calls:
                first, second = halves(json.dumps(call["args"]))
                for part in ({"id": call["id"], "name": call["name"], "args": first}, {"args": second}):
                    yield ChatGenerationChunk(message=AIMessageChunk("", tool_call_chunks=[part | {"index": 0}]))

    return Model()


def pydantic_model(script):
    def answer(messages, info):
        text, call = script.answer(info.instructions, [message.parts for message in messages])
        return ModelResponse([ToolCallPart(call[1], call[2], call[0]) if call else TextPart(text)])

    async def stream(messages, info):
        text, call = script.answer(info.instructions, [message.parts for message in messages])
        yield {0: DeltaToolCall(call[1], json.dumps(call[2]), tool_call_id=call[0])} if call else text

    return FunctionModel(answer, stream_function=stream)


def halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def chat_completions(script, body):
    has_prompt = body["messages"][0]["role"] == "system"
    text, call = script.answer(has_prompt and body["messages"][0]["content"], body["messages"][has_prompt:])
    if call:
        first, second = halves(arguments := json.dumps(call[2]))
        head = {"id": call[0], "type": "function"}
        message = {"content": None, "tool_calls": [head | {"function": {"name": call[1], "arguments": arguments}}]}
        parts = [head | {"function": {"name": call[1], "arguments": first}}, {"function": {"arguments": second}}]
        deltas = [{"tool_calls": [part | {"index": 0}]} for part in parts]
    else:
        message, deltas = {"content": text}, [{"content": half} for half in halves(text)]
    end = {"index": 0, "finish_reason": "tool_calls" if call else "stop"}
    choices = [*({"index": 0, "delta": {"role": "assistant"} | delta} for delta in deltas[:1])]
    choices += [{"index": 0, "delta": deltas[1]}, end | {"delta": {}}]
    chunk = {"id": "r", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    whole = {"choices": [end | {"message": {"role": "assistant"} | message}]}
    return whole, [chunk | {"choices": [choice]} for choice in choices]


def responses(script, body):
    text, call = script.answer(body.get("instructions"), body["input"])
    if call:
        item = {"type": "function_call", "call_id": call[0], "name": call[1], "arguments": json.dumps(call[2])}
    else:
        content = [{"type": "output_text", "text": text, "annotations": []}]
        item = {"type": "message", "id": f"m{len(script.sent)}", "role": "assistant", "content": content}
    whole = {"id": "r", "object": "response", "status": "completed", "output": [item | {"status": "completed"}]}
    started = {"type": "response.created", "response": whole | {"output": []}, "sequence_number": 0}
    return whole, [started, {"type": "response.completed", "response": whole, "sequence_number": 1}]


def anthropic_messages(script, body):
    text, call = script.answer(body.get("system"), body["messages"])
    if call:
        block, empty = {"type": "tool_use", "id": call[0], "name": call[1], "input": call[2]}, {"input": {}}
        deltas = [{"type": "input_json_delta", "partial_json": half} for half in halves(json.dumps(call[2]))]
    else:
        block, empty = {"type": "text", "text": text}, {"text": ""}
        deltas = [{"type": "text_delta", "text": half} for half in halves(text)]
    whole = {"role": "assistant", "content": [block], "stop_reason": "end_turn"}
    return whole, [
        {"type": "message_start", "message": whole | {"content": [], "usage": {"input_tokens": 1, "output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": block | empty},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_stop"},
    ]


@contextmanager
def provider(script):
    """A loopback server with OpenAI's and Anthropic's APIs. Gives the arguments for a client."""
    apis = {"/chat/completions": chat_completions, "/responses": responses, "/v1/messages": anthropic_messages}

    def answer(path, body, _):
        whole, events = apis[path.partition("?")[0]](script, body)
        if not body.get("stream"):
            return 200, whole, {"Content-Type": "application/json"}
        lines = [f"event: {event.get('type', 'message')}\ndata: {json.dumps(event)}\n\n" for event in events]
        return 200, "".join(lines).encode(), {"Content-Type": "text/event-stream"}

    with endpoint(answer) as url:
        yield {"base_url": url, "api_key": "none", "max_retries": 0}
