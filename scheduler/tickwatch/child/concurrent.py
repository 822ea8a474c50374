"""The child that runs `async def` jobs side by side on one event loop."""

import asyncio
import inspect
import mmap
import os
import subprocess
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from time import monotonic_ns
from typing import Any

import psutil

from tickwatch.child.link import DRAIN_WAIT, Link, running_number
from tickwatch.child.loading import Loader
from tickwatch.child.protocol import MARK, Batch, Lines, Pipes, decode_orders
from tickwatch.execution.context import running_claim
from tickwatch.execution.execute import Executor
from tickwatch.repository.records import Claim


class Spawned:
    """What a job has started that cancelling its task does not end."""

    def __init__(self) -> None:
        self.tasks: set[asyncio.Task[Any]] = set()
        self.processes: list[subprocess.Popen[Any]] = []
        self.copiers: list[threading.Thread] = []
        self.calls: list[Future[Any]] = []


class ConcurrentChild:
    def __init__(self, pipes: Pipes, link: Link, loader: Loader) -> None:
        self._inbox = pipes.inbox
        self._link = link
        self._loader = loader
        self._executor = Executor(loader.handler, loader.hooks)
        self._mark = memoryview(mmap.mmap(pipes.control, MARK.size)).cast("q")
        self._lines = Lines()
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._spawned: dict[int, Spawned] = {}
        self._closed = asyncio.Event()

    async def serve(self) -> None:
        loop = asyncio.get_running_loop()
        loop.set_default_executor(_JobThreads(self._own))
        loop.set_task_factory(self._new_task)
        self._follow_subprocesses()
        loop.add_reader(self._inbox, self._read, loop)
        await self._closed.wait()

    def _read(self, loop: asyncio.AbstractEventLoop) -> None:
        if not (data := os.read(self._inbox, 1 << 20)):
            loop.remove_reader(self._inbox)
            self._closed.set()
        for order in decode_orders(self._lines.feed(data)):
            if isinstance(order, Batch):
                self._loader.learn(order.recipes)
                for number, claim in enumerate(order.claims, order.first):
                    self._tasks[number] = asyncio.Task(_Marked(self._run(number, claim), number, self._mark), loop=loop)
            elif task := self._tasks.get(order.number):
                # Cancel it after its first step: a task that is cancelled before it has started would never report.
                loop.call_soon(task.cancel)

    async def _run(self, number: int, claim: Claim) -> None:
        running_claim.set(claim)
        running_number.set(number)
        self._mark[1] = number
        started = monotonic_ns()
        result = self._link.result(number, started, await self._executor.execute(claim))
        stopped = self._tasks.pop(number).cancelling() > 0
        if spawned := self._spawned.pop(number, None):
            await _wind_up(spawned, stopped)
        self._link.send(result)

    def _new_task(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
        """Make the tasks that a job creates its own."""
        spawned = self._own()
        if spawned is None:
            return asyncio.Task(coroutine, loop=loop, **options)
        task = asyncio.Task(_Marked(coroutine, running_number.get(), self._mark), loop=loop, **options)
        spawned.tasks.add(task)
        task.add_done_callback(spawned.tasks.discard)
        return task

    def _own(self) -> Spawned | None:
        """Return what the calling job has spawned."""
        number = running_number.get()
        return self._spawned.setdefault(number, Spawned()) if number in self._tasks else None

    def _follow_subprocesses(self) -> None:
        """Give each subprocess pipes of its own. With the descriptors that all jobs share, their logs would mix."""
        start, signature = subprocess.Popen.__init__, inspect.signature(subprocess.Popen.__init__)

        def followed(process: subprocess.Popen[Any], *args: Any, **kwargs: Any) -> None:
            call, spawned, writers = signature.bind(process, *args, **kwargs), self._own(), []
            for stream, name in ((1, "stdout"), (2, "stderr")):
                if spawned and call.arguments.get(name) is None:
                    reader, call.arguments[name] = os.pipe()
                    writers.append(call.arguments[name])
                    copier = threading.Thread(
                        target=self._copy, args=(reader, stream, running_number.get()), daemon=True
                    )
                    spawned.copiers.append(copier)
                    copier.start()
            try:
                start(*call.args, **call.kwargs)
            finally:
                for writer in writers:
                    os.close(writer)
            if spawned:
                spawned.processes.append(process)

        subprocess.Popen.__init__ = followed  # type: ignore[method-assign,assignment]

    def _copy(self, reader: int, stream: int, number: int) -> None:
        with open(reader, "rb", buffering=0) as pipe:
            while data := pipe.read(65536):
                self._link.output(stream, data, number)


class _Marked(Coroutine[Any, Any, Any]):
    """Shows the worker whose code is running, in case it blocks the loop or crashes the process."""

    __slots__ = ("_coroutine", "_mark", "_number")

    def __init__(self, coroutine: Coroutine[Any, Any, Any], number: int, mark: memoryview) -> None:
        self._coroutine = coroutine
        self._number = number
        self._mark = mark

    def send(self, value: Any) -> Any:
        self._mark[0] = self._number
        try:
            return self._coroutine.send(value)
        finally:
            self._mark[0] = 0

    def throw(self, *error: Any) -> Any:
        self._mark[0] = self._number
        try:
            return self._coroutine.throw(*error)
        finally:
            self._mark[0] = 0

    def __await__(self) -> Any:
        return self._coroutine.__await__()

    def close(self) -> None:
        self._coroutine.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._coroutine, name)


class _JobThreads(ThreadPoolExecutor):
    def __init__(self, own: Callable[[], Spawned | None]) -> None:
        # As many threads as jobs might wait on, where the default is a handful.
        super().__init__(max_workers=500, thread_name_prefix="job")
        self._own = own

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future = super().submit(fn, *args, **kwargs)
        if spawned := self._own():
            spawned.calls = [call for call in spawned.calls if not call.done()] + [future]
        return future


async def _wind_up(spawned: Spawned, stopped: bool) -> None:
    """End what a stopped job has spawned, and for any job wait until its subprocesses' output has been copied."""
    if stopped:
        for task in spawned.tasks:
            task.cancel()
        for started in spawned.processes:
            with suppress(psutil.Error):
                if started.returncode is None:
                    parent = psutil.Process(started.pid)
                    for process in [parent, *parent.children(recursive=True)]:
                        with suppress(psutil.Error):
                            process.kill()
        # While a thread or a stubborn task runs on, the job stays unreported, and the worker ends the whole child.
        while spawned.tasks or not all(call.done() for call in spawned.calls):
            await asyncio.sleep(0.01)
    deadline = monotonic_ns() + DRAIN_WAIT * 1e9
    while any(copier.is_alive() for copier in spawned.copiers) and monotonic_ns() < deadline:
        await asyncio.sleep(0.001)
