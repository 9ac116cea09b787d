"""What the adapters of the official chat clients share: their interface, and the translation of errors."""

import json
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import ModuleType
from typing import Any

from pydantic import ValidationError

from erstwhile.errors import InvalidError, UnavailableError
from erstwhile.providers.http import reporting_transport_errors, status_error, transport_error
from erstwhile.types.runs import ChatDelta, ChatReply

Messages = Sequence[Mapping[str, Any]]
ChatStream = Generator[ChatDelta | ChatReply, None, None]
"""Deltas, and then exactly one whole reply. Closing it early closes the connection."""

UNEXPLAINED_REFUSAL = "The request was declined without a reason."


class StreamingChatModel(ABC):
    """A chat model that can also stream. Messages and options are those of OpenAI's chat completions."""

    # The model that a call uses by default, and the API that serves it.
    name: str
    provider: str

    @abstractmethod
    def chat(self, messages: Messages, /, **options: Any) -> ChatReply: ...

    @abstractmethod
    def stream(self, messages: Messages, /, **options: Any) -> ChatStream: ...


class ChatApi(StreamingChatModel):
    """A model behind a client of the `openai` or `anthropic` package, whose errors have the same names."""

    package: ModuleType

    def __init__(self, model: str, url: str, key: str | None) -> None:
        self._model = self.name = model
        self.provider = self.package.__name__
        self._url = url
        self._key = key or ""

    @contextmanager
    def _reporting_errors(self) -> Iterator[None]:
        with reporting_transport_errors(self._url):
            try:
                yield
            except self.package.APIConnectionError as error:
                raise transport_error(self._url, error.__cause__ or error) from None
            except self.package.APIError as error:
                text = error.body if isinstance(error.body, str) else json.dumps(error.body, ensure_ascii=False)
                # An error in the middle of a stream has no status of its own.
                raise status_error(self._url, getattr(error, "status_code", 200), text, self._key) from None

    @contextmanager
    def _reading_reply(self) -> Iterator[None]:
        try:
            yield
        except (LookupError, TypeError, AttributeError, ValidationError):
            raise InvalidError(f"the endpoint of {self._model} answered without a chat completion") from None

    def _unfinished_stream(self) -> UnavailableError:
        return UnavailableError(f"the endpoint of {self._model} ended its stream before the reply was complete")
