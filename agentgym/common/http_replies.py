"""What the HTTP clients share: checking a URL, posting within limits of time and size, and retrying."""

import ipaddress
import time
from collections.abc import Callable
from typing import Any, TypeVar

import httpx

T = TypeVar("T")

FIRST_PAUSE_SECONDS = 0.5


class Failure(Exception):
    """A request failed. It is `lasting` if a retry would not help. `status` is the HTTP status, if any."""

    def __init__(self, cause: str, lasting: bool = False, status: int | None = None) -> None:
        super().__init__(cause)
        self.lasting, self.status = lasting, status


def http_url(url: str) -> httpx.URL | None:
    """The parsed `url`, or None unless it is a well-formed http or https address."""
    try:
        parsed = httpx.URL(url)
    except (httpx.InvalidURL, UnicodeError):
        return None
    usable = parsed.scheme in ("http", "https") and parsed.host and 0 <= (parsed.port or 0) < 2**16
    return parsed if usable else None


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def client_for(url: httpx.URL, timeout: float, **options: Any) -> httpx.Client:
    """An httpx client. It ignores the environment's proxy for a loopback `url`, which no proxy can reach."""
    return httpx.Client(timeout=timeout, trust_env=not is_loopback(url.host), **options)


def post(
    client: httpx.Client,
    url: httpx.URL,
    max_bytes: int,
    quote: Callable[[str], str] = str,
    method: str = "POST",
    **request: Any,
) -> tuple[httpx.Response, bytearray]:
    """Send one request and return the response, whatever its status, with its body.

    Raises `Failure` if no whole reply comes in time. `quote` makes httpx's error message safe to show.
    """
    timeout = client.timeout.read or 0.0
    deadline = time.monotonic() + timeout  # httpx's own timeout restarts with each chunk
    try:
        with client.stream(method, url, **request) as response:
            body = bytearray()
            for chunk in response.iter_bytes():
                body += chunk
                if time.monotonic() > deadline:
                    raise httpx.ReadTimeout("")
                if len(body) > max_bytes:
                    raise Failure(f"the reply is over {max_bytes // 2**20} MiB", lasting=True)
            return response, body
    except httpx.TimeoutException as error:
        raise Failure(f"no answer within {timeout:g} s") from error
    except httpx.HTTPError as error:
        raise Failure(quote(str(error)) or type(error).__name__) from error


def retry(attempt: Callable[[], T], retries: int, longest_pause: float, wait: Callable[[float], object]) -> T:
    """Return `attempt()`, repeating it up to `retries` times after a `Failure` that is not lasting.

    `wait` sleeps for each pause, which doubles up to `longest_pause` seconds, and gives up by returning
    true. The `Failure` raised in the end reads "failed 3 times: CAUSE".
    """
    attempts, pause = 1, FIRST_PAUSE_SECONDS
    while True:
        try:
            return attempt()
        except Failure as failure:
            if failure.lasting or attempts > retries or wait(pause):
                times = f" {attempts} times" if attempts > 1 else ""
                raise Failure(f"failed{times}: {failure}", True, failure.status) from None
        attempts, pause = attempts + 1, min(2 * pause, longest_pause)


def refusal(status: int, explanation: str = "") -> Failure:
    """The `Failure` for an HTTP error status. Only 408, 429 and 5xx are worth a retry."""
    cause = f"HTTP {status} {httpx.codes.get_reason_phrase(status)}".strip()
    lasting = status < 500 and status not in (408, 429)
    return Failure(f"{cause}. {explanation}" if explanation else cause, lasting, status)
