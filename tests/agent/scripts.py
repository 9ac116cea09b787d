"""Replies for a scripted model."""

import json
from itertools import count

from erstwhile.testing import ChatReply

_ids = count(1)


def calling(*calls):
    """A reply that calls tools. Each call is a name and its arguments."""
    functions = [
        {"name": name, "arguments": args if isinstance(args, str) else json.dumps(args)} for name, args in calls
    ]
    return ChatReply(tool_calls=[{"id": f"c{next(_ids)}", "type": "function", "function": each} for each in functions])


def tool_results(request):
    return [message["content"] for message in request["messages"] if message["role"] == "tool"]
