"""The HTTP clients for OpenAI-compatible endpoints and for Erstwhile servers, with their retries.

httpx2 and tenacity are imported on first use, because most programs never send a request.
"""

import json
import threading
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from pydantic import SecretStr

from erstwhile.errors import InvalidError, UnavailableError, error_of
from erstwhile.fork_safety import ForkGuard
from erstwhile.text.masking import MASK, mask

if TYPE_CHECKING:
    import httpx2
    from tenacity import RetryCallState

_FIRST_RETRY_DELAY = 0.25
_CONNECT_TIMEOUT = 5
_STREAM_TIMEOUT = 30
# These statuses are caused by one request. Any other failure would affect every request.
_BAD_REQUEST_STATUSES = (400, 413, 422)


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
            return state.outcome.result().status_code in self.statuses and _retry_delay(state) <= self.max_delay
        if isinstance(error, httpx2.TimeoutException):
            return self.retry_timeouts
        return isinstance(error, httpx2.HTTPError) and not isinstance(error, httpx2.UnsupportedProtocol)


def _retry_delay(state: "RetryCallState") -> float:
    """The response's Retry-After in seconds, or else an exponential backoff."""
    assert state.outcome
    retry_after = "" if state.outcome.failed else state.outcome.result().headers.get("retry-after", "")
    try:
        return max(0.0, float(retry_after))
    except ValueError:
        return float(_FIRST_RETRY_DELAY * 2 ** (state.attempt_number - 1))


class _HttpClient:
    """A connection pool for one base URL and bearer key. It follows no redirects, and uses the environment's proxy."""

    def __init__(self, base_url: str, key: str | None, timeout: float, policy: RetryPolicy) -> None:
        self._base_url = base_url.rstrip("/")
        self._key = (key or "").strip()
        self._timeout = timeout
        self._policy = policy
        self._lock = threading.Lock()
        self._client: httpx2.Client | None = None
        self._is_closed = False

    def _connect(self) -> "httpx2.Client":
        # A child process that is forked during an import can never import that module.
        with ForkGuard(), self._lock:
            import httpx2

            if self._is_closed:
                raise UnavailableError("this memory is closed")
            if self._client is None:
                headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
                self._client = httpx2.Client(headers=headers, timeout=self._timeout)
            return self._client

    def _post(self, url: str, **options: Any) -> "httpx2.Response":
        """Returns the last attempt's response, or raises its error."""
        with ForkGuard():
            import tenacity

        retrying = tenacity.Retrying(
            retry=self._policy.should_retry,
            wait=_retry_delay,
            stop=tenacity.stop_after_attempt(self._policy.retries + 1),
            retry_error_callback=lambda state: state.outcome and state.outcome.result(),
        )
        return retrying(lambda: self._connect().post(url, **options))

    def _redact(self, text: str) -> str:
        return mask(text.replace(self._key, MASK) if self._key else text)

    def close(self) -> None:
        self._is_closed = True
        if self._client:
            self._client.close()


class Endpoint(_HttpClient):
    """An OpenAI-compatible endpoint."""

    def __init__(self, base_url: str, api_key: SecretStr | None, timeout: float) -> None:
        policy = RetryPolicy(2, (408, 409, 429, 500, 502, 503, 504), max_delay=20, retry_timeouts=False)
        super().__init__(base_url, api_key.get_secret_value() if api_key else None, timeout, policy)

    def post(self, path: str, body: dict[str, Any]) -> Any:
        """Returns the response's JSON. Raises InvalidError if this request is rejected, or else UnavailableError."""
        with ForkGuard():
            import httpx2

        url = f"{self._base_url}/{path}"
        try:
            response = self._post(url, json=body)
            if response.is_success:
                return response.json()
        except (httpx2.TimeoutException, httpx2.InvalidURL, httpx2.UnsupportedProtocol, ValueError) as error:
            raise UnavailableError(f"{mask(url)} gave no usable answer ({type(error).__name__})") from None
        except httpx2.HTTPError as error:
            raise UnavailableError(f"{mask(url)} can't be reached ({type(error).__name__})") from None
        error_class = InvalidError if response.status_code in _BAD_REQUEST_STATUSES else UnavailableError
        raise error_class(f"{mask(url)} answered {response.status_code}: {self._redact(response.text)[:200]}")

    def ping(self, path: str) -> None:
        """Raises on a network error, a server error or a rejected key. A 404 passes: some servers lack the path."""
        with ForkGuard():
            import httpx2

        url = f"{self._base_url}/{path}"
        try:
            status = self._connect().get(url).status_code
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise UnavailableError(f"{mask(url)} can't be reached ({type(error).__name__})") from None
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

        timeout = timeout or self._timeout
        try:
            response = self._post(
                f"{self._base_url}/v1/tools/{tool}",
                content=json.dumps(arguments, ensure_ascii=False).encode(),
                headers={"Content-Type": "application/json"},
                timeout=httpx2.Timeout(timeout, connect=min(timeout, _CONNECT_TIMEOUT)),
            )
        except (httpx2.HTTPError, httpx2.InvalidURL, UnicodeError) as error:
            # These errors quote the URL or the header that they reject, which may contain a credential.
            is_sensitive = isinstance(error, httpx2.LocalProtocolError | httpx2.InvalidURL | UnicodeError)
            cause = f"{type(error).__name__}: {'' if is_sensitive else self._redact(str(error))}".rstrip(": ")
            raise UnavailableError(f"the server at {mask(self._base_url)} did not answer ({cause})") from None
        try:
            reply = response.json()
            if response.is_success:
                del reply["llmContent"]
                return dict(reply)
            server_error = error_of(reply)
        except (ValueError, LookupError, TypeError):
            raise self.unexpected_response(response.status_code) from None
        raise server_error

    def unexpected_response(self, status: int) -> UnexpectedResponseError:
        message = f"{mask(self._base_url)} answered {status}, but not with an Erstwhile reply"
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
