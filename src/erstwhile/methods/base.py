"""What every group of methods stands on."""

from abc import ABC, abstractmethod
from typing import Any

from erstwhile.tools.operation import In, Operation, Out


class Methods(ABC):
    @abstractmethod
    def _run(self, operation: Operation[In, Out], /, **arguments: Any) -> Out: ...
