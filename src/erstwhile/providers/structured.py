"""Reading a model's reply as an instance of a pydantic model."""

import json
import re
from itertools import islice
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from erstwhile.errors import InvalidError, quoted
from erstwhile.types.runs import ChatReply

Model = TypeVar("Model", bound=BaseModel)

_MAX_JSON_CANDIDATES = 200


class RefusalError(InvalidError):
    """The model, or a content filter, declined to answer."""


class TruncatedReplyError(InvalidError):
    """The reply reached its token limit before the answer was complete."""


def parse_reply(reply: ChatReply, model_class: type[Model]) -> Model:
    """Returns the first valid JSON object in the reply, ignoring any text around it."""
    if reply.refusal:
        raise RefusalError(f"the model refused: {quoted(reply.refusal, 200)}")
    text, decoder, problem = reply.content.rpartition("</think>")[2], json.JSONDecoder(), ""
    is_still_thinking = reply.is_truncated and text.lstrip().startswith("<think>")
    # In a reply that was cut off, a later object is a fragment of the answer.
    candidates = 0 if is_still_thinking else 1 if reply.is_truncated else _MAX_JSON_CANDIDATES
    for brace in islice(re.finditer(r"\{", text), candidates):
        try:
            end = decoder.raw_decode(text, brace.start())[1]
            # Validated as JSON, where a strict model also accepts a date as a string.
            value = model_class.model_validate_json(text[brace.start() : end])
        except ValidationError as error:
            first = error.errors()[0]
            problem = problem or f" ({'.'.join(map(str, first['loc'])) or 'the object'}: {first['msg']})"
        except (ValueError, RecursionError):
            continue
        else:
            # A part of an invalid answer would pass for a model whose fields are all optional.
            if value.model_fields_set or not problem:
                return value
    message = f"the model's reply holds no JSON object with valid {' and '.join(model_class.model_fields)}{problem}"
    if reply.is_truncated:
        raise TruncatedReplyError(f"{message}, and was cut off at its token limit")
    raise InvalidError(message)
