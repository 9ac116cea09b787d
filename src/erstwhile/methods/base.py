"""What every group of methods stands on."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from erstwhile.config import Config
from erstwhile.operations.base import In, Operation, Out


class Methods(ABC):
    config: Config

    @property
    @abstractmethod
    def is_remote(self) -> bool: ...

    @abstractmethod
    def _run(self, operation: Operation[In, Out], /, **arguments: Any) -> Out: ...

    def _pages(self, operation: Operation[In, Out], /, **arguments: Any) -> Iterator[Out]:
        page = self._run(operation, **arguments)
        yield page
        while cursor := getattr(page, "next_cursor"):  # noqa: B009
            page = self._run(operation, cursor=cursor, **arguments)
            yield page
