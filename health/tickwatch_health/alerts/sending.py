"""Make requests to URLs that are secrets: no part of one may reach a log or an error."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from urllib.parse import urlsplit

from tickwatch.errors import ConfigurationError, TaskSchedulerError

TIMEOUT = 10.0

# These log URLs, paths or headers.
_TALKATIVE = (
    "apprise",
    "httpcore2.http11",
    "httpcore2.proxy",
    "httpx2",
    "urllib3.connection",
    "urllib3.connectionpool",
    "urllib3.poolmanager",
    "urllib3.util.retry",
)
_hushed = ContextVar("tickwatch_hushed", default=False)


class DeliveryError(TaskSchedulerError):
    """A target did not take an alert. The message is free of secrets."""


def _may_log(_: logging.LogRecord) -> bool:
    return not _hushed.get()


@contextmanager
def hushed() -> Iterator[None]:
    """Silence the HTTP libraries for this thread alone."""
    for name in _TALKATIVE:
        logging.getLogger(name).addFilter(_may_log)
    token = _hushed.set(True)
    try:
        yield
    finally:
        _hushed.reset(token)


def host_of(url: str, what: str) -> str:
    """Check a URL, and return the part of it that can be shown."""
    try:
        parts = urlsplit(url)
        port = f":{parts.port}" if parts.port else ""
    except ValueError:
        parts = None
    if not (parts and parts.scheme in ("http", "https") and parts.hostname) or len(url.split()) > 1:
        raise ConfigurationError(
            f"The {what} URL cannot be read. It should look like https://host/path, with no spaces. "
            "In a password, write '@' as %40 and '/' as %2F."
        )
    return parts.hostname + port


def request(method: str, url: str, body: bytes | None = None, headers: Mapping[str, str] | None = None) -> None:
    """Raise unless the answer is a success. A redirect is not followed, since it would drop or leak the body."""
    import httpx2

    headers = {"Content-Type": "application/json", **(headers or {})} if body else None
    try:
        with hushed(), httpx2.stream(method, url, content=body, headers=headers, timeout=TIMEOUT) as response:
            status = response.status_code
    except httpx2.ConnectError as error:
        raise DeliveryError(f"Could not connect: {error}") from None
    except httpx2.TimeoutException:
        raise DeliveryError(f"No answer within {TIMEOUT:g} s.") from None
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise DeliveryError(f"The request failed with {type(error).__name__}.") from None
    if not 200 <= status < 300:
        raise DeliveryError(f"It answered {status} {httpx2.codes.get_reason_phrase(status)}.")
