"""What a hook asks of the memory, in a form that another process can answer."""

import json
from typing import Any, NamedTuple

from erstwhile.integrations.hooks.settings import HookSettings
from erstwhile.integrations.hooks.state import Transcript


class Request(NamedTuple):
    settings: HookSettings
    event: str
    # The arguments of `memory_brief`, or None if the event gets no text.
    brief: dict[str, Any] | None
    # When the conversation was last compacted or cleared.
    reset_at: float | None
    transcripts: list[Transcript]
    # The turn's final answer, which the transcript may not hold yet.
    answer: str | None

    def encode(self) -> bytes:
        return json.dumps(self._asdict() | {"settings": self.settings.to_json()}).encode()

    @classmethod
    def decode(cls, data: bytes) -> "Request":
        fields = json.loads(data)
        transcripts = [Transcript(*transcript) for transcript in fields["transcripts"]]
        return cls(**fields)._replace(settings=HookSettings.from_json(fields["settings"]), transcripts=transcripts)


class Reply(NamedTuple):
    """A brief in parts, so that the hook can leave out the lines that it has sent before."""

    opening: str = ""
    lines: tuple[str, ...] = ()
    closing: str = ""
    error: str | None = None
    # The id, type and reason of the record behind each line.
    items: tuple[dict[str, str], ...] = ()
