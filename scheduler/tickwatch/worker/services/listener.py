"""Hear of new jobs sooner than a poll would find them."""

from collections.abc import Callable

from tickwatch.repository import Hint, ScheduleRepository, Watcher, fast_paths

# Well under the time after which a step counts as stuck.
LISTEN_FOR = 5.0


class Listener:
    """Passes on the database's hints that there are new jobs."""

    def __init__(self, repository: ScheduleRepository, on_hint: Callable[[list[Hint]], None]) -> None:
        self._repository = repository
        self._on_hint = on_hint
        self._watcher: Watcher | None = None
        self._stopping = False

    def step(self) -> float:
        try:
            self._watcher = self._watcher or fast_paths.watch(self._repository)
            if not self._stopping and (hints := self._watcher.wait(LISTEN_FOR)):
                self._on_hint(hints)
        except BaseException:
            self.close()
            raise
        return 0.0

    def interrupt(self) -> None:
        self._stopping = True
        if watcher := self._watcher:
            watcher.interrupt()

    def close(self) -> None:
        watcher, self._watcher = self._watcher, None
        if watcher:
            watcher.close()
