"""The backend that runs operations on a server, with the same results and errors as the local backend."""

import secrets
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from erstwhile.backends.remote_watch import RemoteWatch
from erstwhile.config import Config
from erstwhile.errors import DeniedError, InvalidError, TooLargeError, UnauthenticatedError, quoted
from erstwhile.operations import fixed_scope
from erstwhile.operations.base import In, Operation, Out
from erstwhile.operations.session import Write
from erstwhile.providers.http import ServerClient, UnexpectedResponseError, server_url
from erstwhile.providers.llm import Llm, RemoteChatModel
from erstwhile.types.administration import Status, read_key
from erstwhile.types.base import Limits, plain_arguments

# The server enforces the real limits. These only stop an absurdly large value from being sent.
_LOOSE_LIMITS = Limits(content_bytes=2**31, json_depth=200, tags=2**31, batch=2**31, request_bytes=2**31)
_SLOW_OPERATION_TIMEOUT = 3600


class Remote:
    def __init__(self, address: str, api_key: str | None, config: Config) -> None:
        key = (api_key or "").strip()
        if not (key.isascii() and key.isprintable()):
            raise InvalidError("api_key contains invalid characters; a key is printable ASCII")
        self._address = server_url(address)
        self._has_key = bool(key)
        self._client = ServerClient(self._address, key, config.remote_timeout, config.remote_retries)
        self.workspace = claim[0] if (claim := read_key(key)) else None
        # Used by agents that run in this process and keep their memory on the server.
        self.llm = Llm(RemoteChatModel(config.llm)) if config.llm and config.llm.model else None
        self.files: list[Path] = []

    def run(self, workspace: str, operation: Operation[In, Out], arguments: object, *, scope: str | None = None) -> Out:
        if self.workspace not in (None, workspace):
            raise DeniedError(f"the key belongs to the workspace {quoted(self.workspace)}, not {quoted(workspace)}")
        body = plain_arguments(operation.input, arguments, _LOOSE_LIMITS)
        if scope is not None:
            body = fixed_scope.for_server(operation, body, scope)
        # The id makes a retry idempotent, even if the first attempt succeeded and only its response was lost.
        if issubclass(operation.input, Write) and body.get("request_id") is None:
            body["request_id"] = secrets.token_hex(16)
        try:
            reply = self._client.call(operation.name, body, _SLOW_OPERATION_TIMEOUT if operation.slow else None)
            result = operation.output.model_validate(reply)
        except ValidationError:
            raise self._client.unexpected_response(200) from None
        except UnexpectedResponseError as error:
            if error.http_status == TooLargeError.status:
                raise TooLargeError(error.message) from None
            raise
        except UnauthenticatedError:
            if self._has_key:
                raise
            raise UnauthenticatedError(f"{self._address} needs a key: pass api_key or set ERSTWHILE_API_KEY") from None
        return result.model_copy(update={"store": self._address}) if isinstance(result, Status) else result

    def subscribe(self, workspace: str, arguments: Mapping[str, Any], wake: Callable[[], None]) -> RemoteWatch:
        return RemoteWatch(self._client, arguments, wake)

    def close(self) -> None:
        self._client.close()
