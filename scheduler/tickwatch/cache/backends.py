"""Where the task and statistics tiers keep their entries."""

import hashlib
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Protocol, TypeVar

from cachetools import TTLCache

from tickwatch.errors import ConfigurationError, MissingExtraError, StorageError
from tickwatch.runtime.redaction import redact
from tickwatch.runtime.redis_urls import redis_url

T = TypeVar("T")

TTL = 300
MEMORY_BYTES = 64 * 1024 * 1024
# A Redis that takes longer than this is slower than the database behind it.
REDIS_TIMEOUT = 0.2
# After a failure Redis is left alone for this long, so that only one read in many pays for the timeout.
REDIS_REST = 5.0
_KEYS_PER_CALL = 1_000
_NO_ANSWER = "Redis does not answer. Check that it is running."


class Backend(Protocol):
    # Why `ping` last failed.
    problem: str

    def get(self, keys: Sequence[str]) -> list[bytes | None]: ...
    def put(self, entries: Mapping[str, bytes]) -> None: ...
    def clear(self) -> None: ...
    def ping(self) -> bool: ...
    def close(self) -> None: ...


class MemoryBackend:
    problem = ""

    def __init__(self) -> None:
        self._entries: TTLCache[str, bytes] = TTLCache(MEMORY_BYTES, TTL, getsizeof=len)
        self._lock = threading.Lock()

    def get(self, keys: Sequence[str]) -> list[bytes | None]:
        with self._lock:
            return [self._entries.get(key) for key in keys]

    def put(self, entries: Mapping[str, bytes]) -> None:
        with self._lock:
            self._entries.update(entries)

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()

    def ping(self) -> bool:
        return True

    def close(self) -> None:
        self.clear()


class RedisBackend:
    """Redis, with this process's memory in its place while it is down."""

    def __init__(self, url: str, identity: Callable[[], str]) -> None:
        try:
            from redis import AuthenticationError, Redis, RedisError, ResponseError
            from redis.backoff import NoBackoff
            from redis.retry import Retry
        except ImportError:
            raise MissingExtraError("A Redis cache", "redis") from None
        url = redis_url(url)
        try:
            self._client: Any = Redis.from_url(
                url, socket_timeout=REDIS_TIMEOUT, socket_connect_timeout=REDIS_TIMEOUT, retry=Retry(NoBackoff(), 0)
            )
        except ValueError:
            raise ConfigurationError("An option in the Redis URL has a value that cannot be read.") from None
        self._identity = identity
        self._failure, self._wrong_login, self._refusal = RedisError, AuthenticationError, ResponseError
        self.problem = _NO_ANSWER
        self._skipped_until = 0.0
        self._fallback = MemoryBackend()

    def get(self, keys: Sequence[str]) -> list[bytes | None]:
        def read() -> list[bytes | None]:
            full = [self._prefix + key for key in keys]
            return [value for part in _parts(full) for value in self._client.mget(part)]

        return self._attempt(read, lambda: self._fallback.get(keys))

    def put(self, entries: Mapping[str, bytes]) -> None:
        def write() -> None:
            for part in _parts(list(entries)):
                pipeline = self._client.pipeline(transaction=False)
                for key in part:
                    pipeline.set(self._prefix + key, entries[key], ex=TTL)
                pipeline.execute()

        self._attempt(write, lambda: self._fallback.put(entries))

    def clear(self) -> None:
        def delete() -> None:
            for part in _parts(list(self._client.scan_iter(self._prefix + "*", count=_KEYS_PER_CALL))):
                self._client.unlink(*part)

        def refuse() -> None:
            raise StorageError(f"{self.problem} Its entries stay until they expire, within {TTL} s.")

        self._fallback.clear()
        self._skipped_until = 0.0
        self._attempt(delete, refuse)

    def ping(self) -> bool:
        return self._attempt(lambda: bool(self._client.ping()), lambda: False)

    def close(self) -> None:
        self._client.close()

    @cached_property
    def _prefix(self) -> str:
        return f"tickwatch:{hashlib.sha256(self._identity().encode()).hexdigest()[:16]}:"

    def _attempt(self, call: Callable[[], T], otherwise: Callable[[], T]) -> T:
        if time.monotonic() >= self._skipped_until:
            try:
                return call()
            except self._failure as error:
                self.problem = self._describe(error)
                self._skipped_until = time.monotonic() + REDIS_REST
        return otherwise()

    def _describe(self, error: Exception) -> str:
        if isinstance(error, self._wrong_login):
            return "Redis refused the user name or password. Correct them in the Redis URL."
        return f"Redis refused a command: {redact(str(error))}." if isinstance(error, self._refusal) else _NO_ANSWER


def _parts(items: list[T]) -> list[list[T]]:
    return [items[start : start + _KEYS_PER_CALL] for start in range(0, len(items), _KEYS_PER_CALL)]
