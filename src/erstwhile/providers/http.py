"""Calling an OpenAI-compatible endpoint, with a timeout and a few patient retries."""

import threading
import time
from typing import TYPE_CHECKING, Any

from pydantic import SecretStr

from erstwhile.errors import InvalidError, UnavailableError
from erstwhile.fork_safety import Undisturbed
from erstwhile.text.masking import MASK, mask

if TYPE_CHECKING:
    import httpx2

_ATTEMPTS = 3
_LONGEST_WAIT_SECONDS = 20
# These blame the request. Any other failure would hit every request alike.
_BAD_REQUEST = (400, 413, 422)
_PASSING = (408, 409, 429, 500, 502, 503, 504)


def wait_before_retry(attempt: int, retry_after: str | None) -> float:
    """Seconds to wait: what the server asked for, else a delay that doubles."""
    try:
        return max(0.0, float(retry_after or ""))
    except ValueError:
        return float(0.25 * 2**attempt)


class Endpoint:
    def __init__(self, base_url: str, api_key: SecretStr | None, timeout: float) -> None:
        self._base_url = base_url.rstrip("/")
        self._key = api_key.get_secret_value().strip() if api_key else ""
        self._timeout = timeout
        self._lock = threading.Lock()
        self._client: httpx2.Client | None = None

    def post(self, path: str, body: dict[str, Any]) -> Any:
        """The reply's JSON. Raises InvalidError if the endpoint refuses this request, else UnavailableError."""
        # A child that is forked during an import can never import that module.
        with Undisturbed():
            import httpx2

        url = f"{self._base_url}/{path}"
        problem = ""
        for attempt in range(_ATTEMPTS):
            try:
                response = self._connect().post(url, json=body)
                if response.is_success:
                    return response.json()
            except (httpx2.TimeoutException, httpx2.InvalidURL, httpx2.UnsupportedProtocol, ValueError) as error:
                problem = f"gave no usable answer ({type(error).__name__})"
                break
            except httpx2.HTTPError as error:
                problem, wait = f"can't be reached ({type(error).__name__})", wait_before_retry(attempt, None)
            else:
                problem = f"answered {response.status_code}: {self._without_key(response.text)[:200]}"
                if response.status_code in _BAD_REQUEST:
                    raise InvalidError(f"{mask(url)} {problem}")
                wait = wait_before_retry(attempt, response.headers.get("retry-after"))
                if response.status_code not in _PASSING or wait > _LONGEST_WAIT_SECONDS:
                    break
            if attempt + 1 < _ATTEMPTS:
                time.sleep(wait)
        raise UnavailableError(f"{mask(url)} {problem}")

    def reach(self, path: str) -> None:
        """Raises unless the server answers. Not all have this path, so only a fault or a refused key counts."""
        import httpx2

        url = f"{self._base_url}/{path}"
        try:
            status = self._connect().get(url).status_code
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            raise UnavailableError(f"{mask(url)} can't be reached ({type(error).__name__})") from None
        if status in (401, *_PASSING):
            raise UnavailableError(f"{mask(url)} answered {status}")

    def _without_key(self, text: str) -> str:
        return mask(text.replace(self._key, MASK) if self._key else text)

    def _connect(self) -> "httpx2.Client":
        import httpx2

        with Undisturbed(), self._lock:
            if self._client is None:
                headers = {"Authorization": f"Bearer {self._key}"} if self._key else {}
                self._client = httpx2.Client(headers=headers, timeout=self._timeout)
            return self._client
