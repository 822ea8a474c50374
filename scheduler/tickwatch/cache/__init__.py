"""Three tiers, for reads only: the task list in memory, and each task and its statistics in Redis or in memory.

Entries are marked with the revision of the app's tasks, which every change to a task raises. A process asks the
database for the revision at most twice a second, so nothing that Redis does or fails to do can make a read wrong.
"""

import threading
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import msgspec

from tickwatch.cache.backends import Backend, MemoryBackend, RedisBackend
from tickwatch.cache.revisions import RevisionCache
from tickwatch.models import TaskStats
from tickwatch.repository import ScheduleRepository
from tickwatch.repository.records import TaskRow

T = TypeVar("T")

TIERS = ("list", "task", "stats")

_TASK = "scheduler:manager:task:{}"
_STATS = "scheduler:manager:stats:{}"


class Cache:
    def __init__(self, repository: Callable[[], ScheduleRepository], redis_url: Callable[[], str | None]) -> None:
        self._repository = repository
        self._redis_url = redis_url
        self.hits: Counter[str] = Counter(dict.fromkeys(TIERS, 0))
        self.misses: Counter[str] = Counter(dict.fromkeys(TIERS, 0))
        self._reset()

    @property
    def driver(self) -> str:
        return "redis" if self._redis_url() else "memory"

    def reachable(self) -> bool:
        """Say whether Redis answers. True when none is configured."""
        return self._backend().ping()

    @property
    def problem(self) -> str:
        """Say why `reachable` last returned False."""
        return self._backend().problem

    def task_list(self) -> list[TaskRow]:
        revision = self._revisions.revision()
        with self._locks["list"]:
            rows, kept = self._revisions.get("list", revision, self._repository().tasks.all)
            (self.hits if kept else self.misses)["list"] += 1
            return rows

    def until_tasks_change(self, name: str, read: Callable[[], T]) -> T:
        """Return what `read` last returned under this name, unless any process has changed a task since."""
        revisions = self._revisions
        return revisions.get(name, revisions.revision(fresh=True), read)[0]

    def task(self, task: str | int) -> TaskRow | None:
        key = _TASK.format(task if isinstance(task, int) else f"name:{task}")
        return self._through("task", [key], TaskRow, lambda _: [self._repository().tasks.get(task)])[0]

    def stats(self, tasks: Sequence[TaskRow], compute: Callable[[list[str]], list[TaskStats]]) -> list[TaskStats]:
        names = {_STATS.format(task.id): task.name for task in tasks}
        outdated = {key for key, name in names.items() if name in self._executed}
        self._executed.difference_update(names.values())
        found = self._through("stats", list(names), TaskStats, lambda keys: compute([names[k] for k in keys]), outdated)
        return [stats for stats in found if stats]

    def preload_tasks(self) -> None:
        revision = self._revisions.revision()
        entries = {
            _TASK.format(key): msgspec.json.encode((revision, row))
            for row in self.task_list()
            for key in (row.id, f"name:{row.name}")
        }
        self._backend().put(entries)

    def executed(self, tasks: Iterable[str]) -> None:
        """Note that this process has stored outcomes, so that its next read of their statistics is fresh."""
        self._executed.update(tasks)

    def invalidate(self) -> None:
        """Note that this process has changed a task."""
        self._revisions.invalidate()

    def clear(self) -> None:
        """Empty this process's memory and delete this app's keys, and no others, from Redis."""
        self._revisions.clear()
        self._backend().clear()

    def close(self) -> None:
        if self._open_backend:
            self._open_backend.close()
        self._reset()

    def _reset(self) -> None:
        self._locks = {name: threading.Lock() for name in (*TIERS, "backend")}
        self._revisions = RevisionCache(lambda: self._repository().tasks.revision())
        self._open_backend: Backend | None = None
        self._executed: set[str] = set()

    def _backend(self) -> Backend:
        with self._locks["backend"]:
            if self._open_backend is None:
                url = self._redis_url()
                self._open_backend = RedisBackend(url, self._repository().identity) if url else MemoryBackend()
            return self._open_backend

    def _through(
        self,
        tier: str,
        keys: list[str],
        kind: type[T],
        compute: Callable[[list[str]], Sequence[T | None]],
        outdated: set[str] | None = None,
    ) -> list[T | None]:
        revision, backend = self._revisions.revision(), self._backend()
        found: dict[str, T | None] = {}

        def missing(wanted: list[str]) -> list[str]:
            for key, data in zip(wanted, backend.get(wanted), strict=True):
                if data and key not in (outdated or ()) and (value := _read(data, kind, revision)) is not None:
                    found[key] = value
            return [key for key in wanted if key not in found]

        absent = missing(keys)
        if absent:
            # Look again under the lock, so that threads which miss together compute the entries only once.
            with self._locks[tier]:
                if absent := missing(absent):
                    found.update(zip(absent, compute(absent), strict=True))
                    backend.put({key: msgspec.json.encode((revision, found[key])) for key in absent if found[key]})
        self.hits[tier] += len(keys) - len(absent)
        self.misses[tier] += len(absent)
        return [found[key] for key in keys]


def _read(data: bytes, kind: Any, revision: int) -> Any:
    try:
        marked, value = msgspec.json.decode(data, type=tuple[int, kind])
    except msgspec.DecodeError:
        return None
    return value if marked == revision else None
