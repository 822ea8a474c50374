"""The tasks, threads and processes that an async job starts, and their end."""

import asyncio
import subprocess
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from time import monotonic_ns
from typing import Any

import psutil

from tickwatch.child.link import DRAIN_WAIT, running_number
from tickwatch.child.page import threads_of


class Spawned:
    """What a job has started that cancelling its task does not end."""

    def __init__(self) -> None:
        self.tasks: set[asyncio.Task[Any]] = set()
        self.processes: list[subprocess.Popen[Any]] = []
        self.copiers: list[threading.Thread] = []
        self.calls: list[Future[Any]] = []


class JobThreads(ThreadPoolExecutor):
    def __init__(self, own: Callable[[], Spawned | None], page: memoryview) -> None:
        # As many threads as jobs might wait on, where the default is a handful.
        super().__init__(max_workers=500, thread_name_prefix="job")
        self._own = own
        self._page = page
        self._counting = threading.Lock()

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future = super().submit(fn, *args, **kwargs)
        if spawned := self._own():
            spawned.calls = [call for call in spawned.calls if not call.done()] + [future]
            field = threads_of(running_number.get())
            self._count(field, 1)
            future.add_done_callback(lambda _: self._count(field, -1))
        return future

    def _count(self, field: int, change: int) -> None:
        with self._counting:
            self._page[field] += change


async def wind_up(spawned: Spawned, stopped: bool) -> None:
    """End what a stopped job has spawned, and for any job wait until its subprocesses' output has been copied."""
    if stopped:
        for task in spawned.tasks:
            task.cancel()
        for started in spawned.processes:
            if started.returncode is None:
                kill_tree(started.pid)
        # While a thread or a stubborn task runs on, the job stays unreported, and the worker replaces the child.
        while spawned.tasks or not all(call.done() for call in spawned.calls):
            await asyncio.sleep(0.01)
    deadline = monotonic_ns() + DRAIN_WAIT * 1e9
    while any(copier.is_alive() for copier in spawned.copiers) and monotonic_ns() < deadline:
        await asyncio.sleep(0.001)


def kill_tree(pid: int) -> None:
    with suppress(psutil.Error):
        parent = psutil.Process(pid)
        for process in [parent, *parent.children(recursive=True)]:
            with suppress(psutil.Error):
                process.kill()
