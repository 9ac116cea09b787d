"""Stand-ins for model servers, and the language model that a memory makes of them."""

import json
from contextlib import contextmanager
from types import SimpleNamespace

from erstwhile.config import LlmConfig
from erstwhile.providers.llm import Llm, RemoteChatModel
from tests.support import endpoint

HELLO = [{"role": "user", "content": "Hello"}]
WEATHER = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": "Gives the weather in a city.",
        "parameters": {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]},
    },
}


def configured(**settings):
    return Llm(RemoteChatModel(LlmConfig(**{"model": "m"} | settings)))


@contextmanager
def serving(*replies, path="/v1", **settings):
    """Gives the replies in order, and then repeats the last. A reply is a body, or what `endpoint` takes."""
    requests = []

    def answer(path, body, headers):
        reply = replies[min(len(requests), len(replies) - 1)]
        requests.append(SimpleNamespace(path=path, body=body, headers=headers))
        return reply if isinstance(reply, tuple) else (200, reply)

    with endpoint(answer) as url:
        yield SimpleNamespace(url=url, requests=requests, llm=configured(base_url=url + path, **settings))


def completion(content="Hi", finish_reason="stop", **fields):
    message = {"role": "assistant", "content": content, **fields}
    return {
        "choices": [{"index": 0, "message": message, "finish_reason": finish_reason}],
        "usage": {"prompt_tokens": 7, "completion_tokens": 2},
    }


def events(*payloads):
    """A stream of server-sent events. Anthropic's are named after their type."""
    lines = [
        (f"event: {payload['type']}\n" if "type" in payload else "") + f"data: {json.dumps(payload)}\n\n"
        for payload in payloads
    ]
    return 200, "".join(lines).encode(), {"Content-Type": "text/event-stream"}
