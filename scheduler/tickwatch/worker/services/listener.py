"""Hear of new jobs sooner than a poll would find them."""

from collections.abc import Callable

from tickwatch.repository import Hint, ScheduleRepository, Watcher, fast_paths
from tickwatch.runtime.loop import LONGEST_WAIT

# While claimed jobs wait for slots, hints gather for this long. Each would otherwise cost a look at the database.
BUSY_PAUSE = 0.01


class Listener:
    """Passes on the database's hints that there are new jobs."""

    def __init__(
        self, repository: ScheduleRepository, on_hint: Callable[[list[Hint]], None], has_backlog: Callable[[], bool]
    ) -> None:
        self._repository = repository
        self._on_hint = on_hint
        self._has_backlog = has_backlog
        self._watcher: Watcher | None = None
        self._stopping = False

    def step(self) -> float:
        try:
            self._watcher = self._watcher or fast_paths.watch(self._repository)
            if not self._stopping and (hints := self._watcher.wait(LONGEST_WAIT)):
                self._on_hint(hints)
        except BaseException:
            self.close()
            raise
        return BUSY_PAUSE if self._has_backlog() else 0.0

    def interrupt(self) -> None:
        self._stopping = True
        if watcher := self._watcher:
            watcher.interrupt()

    def close(self) -> None:
        watcher, self._watcher = self._watcher, None
        if watcher:
            watcher.close()
