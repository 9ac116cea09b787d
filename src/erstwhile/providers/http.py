"""The HTTP clients for model endpoints and for Erstwhile servers, with their retries.

httpx2 and tenacity are imported on first use, because most programs never send a request.
"""

import json
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import TYPE_CHECKING, Any

from pydantic import SecretStr

from erstwhile.errors import ErstwhileError, InvalidError, UnavailableError, error_of
from erstwhile.fork_safety import ForkGuard
from erstwhile.text.masking import MASK, mask

if TYPE_CHECKING:
    from socket import socket

    import httpx2
    from tenacity import RetryCallState

_FIRST_RETRY_DELAY = 0.25
_CONNECT_TIMEOUT = 5
_STREAM_TIMEOUT = 30
# Three of the heartbeats that an Erstwhile server sends on an idle event stream.
_EVENTS_TIMEOUT = 45
# These statuses are caused by one request. Any other failure would affect every request.
_BAD_REQUEST_STATUSES = (400, 413, 422)
# Only the wording identifies this error: llama.cpp and Ollama may give it the status of a transient fault.
_TOO_LONG = re.compile(
    r"too large to process|(?:input|prompt) is too long|must have less than \d+ tokens|context_length_exceeded"
    r"|exceed_context_size|(?:max|maximum|exceeds the) (?:model |input )?(?:context )?(?:length|size) (?:is|of)\b"
    r"|(?:exceeds|larger than|longer than) (?:the )?(?:max |maximum |available )?(?:context|model) (?:length|size)"
    r"|max(?:imum)? \d+ tokens per request",
    re.IGNORECASE,
)
_MAX_ERROR_LENGTH = 2000
# The client libraries add headers from environment variables, which are not meant for a configured endpoint.
_SENT_HEADERS = ("host", "accept", "connection", "content-", "user-agent", "anthropic-version")


class InputTooLongError(InvalidError):
    """The request has more tokens than the model or its server takes at once."""


def _is_too_long(status: int, text: str) -> bool:
    is_candidate = status in (*_BAD_REQUEST_STATUSES, 500)
    return status == 413 or (is_candidate and _TOO_LONG.search(text[:_MAX_ERROR_LENGTH]) is not None)


def _redact(text: str, key: str) -> str:
    return mask(text.replace(key, MASK) if key else text)


def status_error(url: str, status: int, text: str, key: str) -> ErstwhileError:
    """InvalidError if the endpoint rejected this one request, or else UnavailableError."""
    message = f"{mask(url)} answered {status}: {_redact(text, key)[:300]}"
    if _is_too_long(status, text):
        return InputTooLongError(message)
    return InvalidError(message) if status in _BAD_REQUEST_STATUSES else UnavailableError(message)


def transport_error(url: str, error: BaseException) -> ErstwhileError:
    """Names only the error's class, because its text may quote a credential."""
    import httpx2

    if isinstance(error, ErstwhileError):
        return error
    is_unreachable = isinstance(error, httpx2.HTTPError) and not isinstance(
        error, httpx2.TimeoutException | httpx2.UnsupportedProtocol
    )
    problem = "can't be reached" if is_unreachable else "gave no usable answer"
    return UnavailableError(f"{mask(url)} {problem} ({type(error).__name__})")


@contextmanager
def reporting_transport_errors(url: str) -> Iterator[None]:
    with ForkGuard():
        import httpx2

    try:
        yield
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
        raise transport_error(url, error) from None


@dataclass(frozen=True)
class RetryPolicy:
    retries: int = 0
    statuses: tuple[int, ...] = ()
    # A response that asks for a longer delay is returned to the caller instead.
    max_delay: float = 0
    retry_timeouts: bool = True

    def should_retry(self, state: "RetryCallState") -> bool:
        import httpx2

        assert state.outcome
        if (error := state.outcome.exception()) is None:
            response = state.outcome.result()
            is_transient = response.status_code in self.statuses and not _is_too_long(
                response.status_code, response.text
            )
            return is_transient and _retry_delay(state) <= self.max_delay
        if isinstance(error, httpx2.TimeoutException):
            return self.retry_timeouts
        return isinstance(error, httpx2.HTTPError) and not isinstance(error, httpx2.UnsupportedProtocol)

    def run(self, send: Callable[[], "httpx2.Response"]) -> "httpx2.Response":
        """Returns the last attempt's response, or raises its error."""
        with ForkGuard():
            import tenacity

        retrying = tenacity.Retrying(
            retry=self.should_retry,
            wait=_retry_delay,
            stop=tenacity.stop_after_attempt(self.retries + 1),
            retry_error_callback=lambda state: state.outcome and state.outcome.result(),
        )
        return retrying(send)


def _retry_delay(state: "RetryCallState") -> float:
    """The seconds that the response asks for, or else an exponential backoff."""
    assert state.outcome
    headers = {} if state.outcome.failed else state.outcome.result().headers
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(ValueError):
            return max(0.0, float(headers.get(name, "")) / per_second)
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    return float(_FIRST_RETRY_DELAY * 2 ** (state.attempt_number - 1))


class _HttpClient:
    """A connection pool for one base URL and bearer key. It follows no redirects, and uses the environment's proxy."""

    def __init__(self, base_url: str, key: str | None, timeout: float, policy: RetryPolicy) -> None:
        self.base_url = base_url.rstrip("/")
        self.key = (key or "").strip()
        self.timeout = timeout
        self._policy = policy
        self._lock = threading.Lock()
        self._client: httpx2.Client | None = None
        self._is_closed = False

    def connect(self) -> "httpx2.Client":
        # A child process that is forked during an import can never import that module.
        with ForkGuard(), self._lock:
            if self._is_closed:
                raise UnavailableError("this memory is closed")
            if self._client is None:
                self._client = self._new_client({"Authorization": f"Bearer {self.key}"} if self.key else {})
            return self._client

    def _new_client(self, headers: dict[str, str]) -> "httpx2.Client":
        import httpx2

        # Each follower keeps a connection open, and must not make other calls wait for one.
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=20)
        return httpx2.Client(headers=headers, timeout=self.timeout, limits=limits)

    def close(self) -> None:
        self._is_closed = True
        if self._client:
            self._client.close()


class Endpoint(_HttpClient):
    """A model server. Its `httpx2` client also carries the requests of the official client libraries.

    Retries happen here and not in those libraries, which would repeat a timeout or an over-long input.
    """

    def __init__(self, base_url: str, api_key: SecretStr | None, timeout: float) -> None:
        policy = RetryPolicy(2, (408, 409, 429, 500, 502, 503, 504, 529), max_delay=20, retry_timeouts=False)
        base_url, _, self._query = base_url.partition("?")
        super().__init__(base_url, api_key.get_secret_value() if api_key else None, timeout, policy)

    def _new_client(self, headers: dict[str, str]) -> "httpx2.Client":
        import httpx2

        policy, query = self._policy, self._query

        class Client(httpx2.Client):
            def send(self, request: httpx2.Request, **options: Any) -> httpx2.Response:
                sent = {name: value for name, value in request.headers.items() if name.startswith(_SENT_HEADERS)}
                request.headers = httpx2.Headers(sent | headers)
                options["follow_redirects"] = False
                if query:
                    request.url = request.url.copy_merge_params(query)

                def attempt() -> httpx2.Response:
                    response = httpx2.Client.send(self, request, **options)
                    if not response.is_success:
                        response.read()
                    return response

                return policy.run(attempt)

        return Client(timeout=self.timeout)

    def post(self, path: str, body: dict[str, Any]) -> Any:
        """Returns the response's JSON. Raises InvalidError if this request is rejected, or else UnavailableError."""
        url = f"{self.base_url}/{path}"
        with reporting_transport_errors(url):
            response = self.connect().post(url, json=body)
            if response.is_success:
                return response.json()
        raise status_error(url, response.status_code, response.text, self.key)

    def ping(self, path: str) -> None:
        """Raises on a network error, a server error or a rejected key. A 404 passes: some servers lack the path."""
        url = f"{self.base_url}/{path}"
        with reporting_transport_errors(url):
            status = self.connect().get(url).status_code
        if status in (401, *self._policy.statuses):
            raise UnavailableError(f"{mask(url)} answered {status}")


class UnexpectedResponseError(UnavailableError):
    """The response came from a proxy, or from a server that isn't Erstwhile."""

    def __init__(self, message: str, http_status: int = 200) -> None:
        super().__init__(message)
        self.http_status = http_status


class ServerClient(_HttpClient):
    """The REST API of an Erstwhile server."""

    def __init__(self, base_url: str, key: str | None, timeout: float, retries: int = 0) -> None:
        super().__init__(base_url, key, timeout, RetryPolicy(retries, (429, 502, 503, 504), max_delay=30))

    def call(self, tool: str, arguments: Mapping[str, Any], timeout: float | None = None) -> dict[str, Any]:
        """Returns the tool's reply without its `llmContent`, or raises the error that the server reports."""
        with ForkGuard():
            import httpx2

        timeout = timeout or self.timeout
        try:
            content = json.dumps(arguments, ensure_ascii=False).encode()
            response = self._policy.run(
                lambda: self.connect().post(
                    f"{self.base_url}/v1/tools/{tool}",
                    content=content,
                    headers={"Content-Type": "application/json"},
                    timeout=httpx2.Timeout(timeout, connect=min(timeout, _CONNECT_TIMEOUT)),
                )
            )
        except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
            # These errors quote the URL or the header that they reject, which may contain a credential.
            is_sensitive = isinstance(error, httpx2.LocalProtocolError | httpx2.InvalidURL | UnicodeError)
            cause = f"{type(error).__name__}: {'' if is_sensitive else _redact(str(error), self.key)}".rstrip(": ")
            raise UnavailableError(f"the server at {mask(self.base_url)} did not answer ({cause})") from None
        try:
            reply = response.json()
            if response.is_success:
                del reply["llmContent"]
                return dict(reply)
            server_error = error_of(reply)
        except (ValueError, LookupError, TypeError):
            raise self.unexpected_response(response.status_code) from None
        raise server_error

    def listen(
        self, query: Mapping[str, Any], opened: Callable[["socket"], None], received: Callable[[str], None]
    ) -> None:
        """Passes on each line of the server's event stream, and returns when that ends or fails for any reason."""
        with ForkGuard():
            import httpx2

        timeout = httpx2.Timeout(_EVENTS_TIMEOUT, connect=_CONNECT_TIMEOUT)
        with (
            suppress(httpx2.HTTPError, httpx2.InvalidURL, UnavailableError, RuntimeError),
            self.connect().stream("GET", f"{self.base_url}/v1/events", params=query, timeout=timeout) as response,
        ):
            if response.is_success and response.headers.get("content-type", "").startswith("text/event-stream"):
                opened(response.extensions["network_stream"].get_extra_info("socket"))
                for line in response.iter_lines():
                    received(line)

    def unexpected_response(self, status: int) -> UnexpectedResponseError:
        message = f"{mask(self.base_url)} answered {status}, but not with an Erstwhile reply"
        return UnexpectedResponseError(message, status)


def server_url(address: str) -> str:
    """Validates and normalises the base URL of an Erstwhile server."""
    with ForkGuard():
        import httpx2

    try:
        url = httpx2.URL(address)
    except httpx2.InvalidURL:
        raise InvalidError("store is not a valid http(s) URL") from None
    if url.userinfo or url.query or not url.host or url.path.rstrip("/").endswith(("/mcp", "/v1")):
        raise InvalidError("a server's URL is http(s)://host:port; the key goes in api_key or ERSTWHILE_API_KEY")
    return str(url).rstrip("/")


def streaming_client(headers: Mapping[str, str] | None) -> "httpx2.AsyncClient":
    """A client for the MCP SDK. It has no read timeout, because an event stream can be idle for any time."""
    with ForkGuard():
        import httpx2

    return httpx2.AsyncClient(headers=headers, timeout=httpx2.Timeout(_STREAM_TIMEOUT, read=None))
