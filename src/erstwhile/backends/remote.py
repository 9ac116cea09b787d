"""Running operations on a server, with the same results and errors as in this process."""

import json
import secrets
import time
from pathlib import Path
from typing import Any

import httpx2

from erstwhile.config import Config
from erstwhile.errors import (
    DeniedError,
    InvalidError,
    TooLargeError,
    UnauthenticatedError,
    UnavailableError,
    error_of,
    quoted,
)
from erstwhile.operations.base import In, Operation, Out
from erstwhile.operations.session import Write
from erstwhile.providers.http import wait_before_retry
from erstwhile.providers.llm import Llm, RemoteChatModel
from erstwhile.types.administration import Status, read_key
from erstwhile.types.base import Limits, plain_arguments

# The server's limits are the ones that count; these only keep a runaway value from being sent.
_LOOSE_LIMITS = Limits(content_bytes=2**31, json_depth=200, tags=2**31, batch=2**31, request_bytes=2**31)
_WORTH_RETRYING = (429, 502, 503, 504)
_LONGEST_WAIT_SECONDS = 30
_CONNECT_SECONDS = 5
_SLOW_SECONDS = 3600


class Remote:
    poll_seconds = 0.25

    def __init__(self, address: str, api_key: str | None, config: Config) -> None:
        key = (api_key or "").strip()
        if not (key.isascii() and key.isprintable()):
            raise InvalidError("api_key holds characters that no key has")
        try:
            url = httpx2.URL(address)
        except httpx2.InvalidURL:
            raise InvalidError("store is not a valid http(s) URL") from None
        if url.userinfo or url.query or not url.host or url.path.rstrip("/").endswith(("/mcp", "/v1")):
            raise InvalidError("a server's URL is http(s)://host:port; the key goes in api_key or ERSTWHILE_API_KEY")
        self._address = str(url).rstrip("/")
        self._has_key = bool(key)
        self._config = config
        self.workspace = claimed[0] if (claimed := read_key(key)) else None
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {})
        # For agents that run here, with their memory there.
        self.llm = Llm(RemoteChatModel(config.llm)) if config.llm else None
        self.files: list[Path] = []
        self._client = httpx2.Client(headers=headers)

    def run(self, workspace: str, operation: Operation[In, Out], arguments: object) -> Out:
        if self.workspace not in (None, workspace):
            raise DeniedError(f"the key belongs to the workspace {quoted(self.workspace)}, not {quoted(workspace)}")
        body = plain_arguments(operation.input, arguments, _LOOSE_LIMITS)
        # With an id, a retry can't write twice, even if the first attempt got through and only its answer was lost.
        if issubclass(operation.input, Write) and body.get("request_id") is None:
            body["request_id"] = secrets.token_hex(16)
        result = self._result(operation, self._send(operation, json.dumps(body, ensure_ascii=False).encode()))
        return result.model_copy(update={"store": self._address}) if isinstance(result, Status) else result

    def _send(self, operation: Operation[Any, Any], body: bytes) -> httpx2.Response:
        seconds = _SLOW_SECONDS if operation.slow else self._config.remote_timeout
        timeout = httpx2.Timeout(seconds, connect=min(seconds, _CONNECT_SECONDS))
        attempt = 0
        while True:
            if self._client.is_closed:
                raise UnavailableError("this memory is closed")
            is_last = attempt == self._config.remote_retries
            try:
                response = self._client.post(
                    f"{self._address}/v1/tools/{operation.name}", content=body, timeout=timeout
                )
            except httpx2.HTTPError as error:
                if is_last:
                    cause = f"{type(error).__name__}: {error}".rstrip(": ")
                    raise UnavailableError(f"the server at {self._address} did not answer ({cause})") from None
                wait = wait_before_retry(attempt, None)
            else:
                wait = wait_before_retry(attempt, response.headers.get("retry-after"))
                if is_last or response.status_code not in _WORTH_RETRYING or wait > _LONGEST_WAIT_SECONDS:
                    return response
            time.sleep(wait)
            attempt += 1

    def _result(self, operation: Operation[In, Out], response: httpx2.Response) -> Out:
        try:
            reply = response.json()
            if response.is_success:
                return operation.output.model_validate({name: reply[name] for name in reply if name != "llmContent"})
            error = error_of(reply)
        except (ValueError, LookupError, TypeError):
            # A proxy answered, or something that isn't our server.
            kind = TooLargeError if response.status_code == TooLargeError.status else UnavailableError
            error = kind(f"{self._address} answered {response.status_code}, and not as Erstwhile does")
        if isinstance(error, UnauthenticatedError) and not self._has_key:
            error = UnauthenticatedError(f"{self._address} needs a key: pass api_key or set ERSTWHILE_API_KEY")
        raise error

    def close(self) -> None:
        self._client.close()
