"""What a reader finds in a user's files."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from erstwhile.model.transfer import Skipped


@dataclass(frozen=True)
class Item:
    """A would-be episode, not yet checked or masked. The payload of a trace or a learn is both already."""

    place: str
    fields: dict[str, Any]
    # JSON values that are the same whenever this item is read, and differ for any other.
    identity: tuple[object, ...]
    snapshot: bool = False


@dataclass(frozen=True)
class Restored:
    """A record of an export, to be stored exactly."""

    record: dict[str, Any]
    size: int


Found = Iterator[Item | Restored | Skipped]
