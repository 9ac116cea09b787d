"""One form for the chat messages of OpenAI, Anthropic, LangChain and Gemini."""

from typing import Any

from erstwhile.errors import InvalidError, quoted, suggestion
from erstwhile.extraction.speakers import ROLES
from erstwhile.types.base import JsonObject

_ITEM_TYPES = ("function_call", "function_call_output", "reasoning")


def is_item(message: JsonObject) -> bool:
    """Whether it is one of the items of OpenAI's Responses API that are not messages."""
    return message.get("type") in _ITEM_TYPES


def normalized(message: Any) -> JsonObject:
    """The message with a standard `role`, or an item of the Responses API with none."""
    if isinstance(message, list) and len(message) == 2 and isinstance(message[0], str):
        message = {"role": message[0], "content": message[1]}
    if not isinstance(message, dict):
        raise InvalidError("a message must be an object with a role and content")
    type = message.get("type")
    # LangChain's two serialised forms.
    if type == "constructor" and isinstance(message.get("kwargs"), dict) and isinstance(message.get("id"), list):
        type, message = "".join(map(str, message["id"][-1:])), message["kwargs"]
    elif "role" not in message and isinstance(message.get("data"), dict):
        message = message["data"]
    role = message.get("role")
    if role is None and isinstance(type, str):
        # The calls of hosted tools, such as `web_search_call`, are items too.
        if is_item(message) or type.endswith(("_call", "_call_output")):
            return dict(message)
        role = ROLES.get(type.removesuffix("Chunk").removesuffix("Message").lower())
    if role is None:
        raise InvalidError("role is required")
    if not isinstance(role, str) or role.lower() not in ROLES:
        raise InvalidError(f"role {quoted(role)} is unknown; {suggestion(role, ROLES)}")
    content = {"content": message["parts"]} if "parts" in message and "content" not in message else {}
    return {**message, **content, "role": ROLES[role.lower()]}


def check_content(message: JsonObject) -> None:
    """Raises if a user's or an assistant's message has content that no format allows."""
    role, content = message.get("role"), message.get("content")
    if role not in ("user", "assistant"):
        return
    if content is None and (role == "user" or not ({"content", "tool_calls", "function_call"} & message.keys())):
        raise InvalidError("content is required")
    if not isinstance(content, str | list | None):
        raise InvalidError("content must be a string or a list of content blocks")
    for number, block in enumerate(content if isinstance(content, list) else ()):
        is_text = isinstance(block, dict) and block.get("type") in ("text", "input_text", "output_text")
        if not (isinstance(block.get("text"), str) if is_text else isinstance(block, str | dict)):
            raise InvalidError(f"content[{number}] must be a string, or a content block with its text")
