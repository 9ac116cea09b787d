"""Test doubles for programs that use Erstwhile."""

import json
import threading
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from erstwhile.errors import UnavailableError
from erstwhile.text.terms import estimate_tokens
from erstwhile.types.runs import ChatReply, Usage

__all__ = ["ChatReply", "ScriptedModel"]

Step = str | Mapping[str, Any] | ChatReply | Exception


class ScriptedModel:
    """A chat model that returns its replies in order, for `Memory(llm=...)`.

    A reply is a text, a mapping that is sent as JSON, a whole `ChatReply`, or an exception to raise. `requests` holds
    the messages and options of each call.
    """

    def __init__(self, replies: Iterable[Step] = ()) -> None:
        self.replies = deque(replies)
        self.requests: list[dict[str, Any]] = []
        self._lock = threading.Lock()

    def chat(self, messages: Sequence[Mapping[str, Any]], /, **options: Any) -> ChatReply:
        with self._lock:
            self.requests.append({"messages": list(messages), **options})
            if not self.replies:
                raise UnavailableError("the scripted model has no reply left")
            reply = self.replies.popleft()
        if isinstance(reply, Exception):
            raise reply
        if isinstance(reply, ChatReply):
            return reply
        text = reply if isinstance(reply, str) else json.dumps(reply)
        input_tokens = sum(estimate_tokens(str(message.get("content") or "")) for message in messages)
        usage = Usage(requests=1, input_tokens=input_tokens, output_tokens=estimate_tokens(text))
        return ChatReply(content=text, finish_reason="stop", usage=usage)
