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

from tickwatch.child.calls import Calls
from tickwatch.child.link import DRAIN_WAIT, Link, running_number
from tickwatch.child.protocol import MARK, Batch, Lines, Pipes, decode_orders
from tickwatch.execution.context import running_claim
from tickwatch.repository.records import Claim


class Belongings:
    """What a job has started that cancelling its task does not end."""

    def __init__(self) -> None:
        self.tasks: set[asyncio.Task[Any]] = set()
        self.processes: list[subprocess.Popen[Any]] = []
        self.copiers: list[threading.Thread] = []
        self.calls: list[Future[Any]] = []


class ConcurrentChild:
    def __init__(self, pipes: Pipes, link: Link, calls: Calls) -> None:
        self._inbox = pipes.inbox
        self._link = link
        self._calls = calls
        self._mark = memoryview(mmap.mmap(pipes.control, MARK.size)).cast("q")
        self._lines = Lines()
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._belongings: dict[int, Belongings] = {}
        self._closed = asyncio.Event()

    async def serve(self) -> None:
        loop = asyncio.get_running_loop()
        loop.set_default_executor(_Executor(self._own))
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
                self._calls.learn(order.recipes)
                for number, claim in enumerate(order.claims, order.first):
                    self._tasks[number] = asyncio.Task(_Marked(self._run(number, claim), number, self._mark), loop=loop)
            elif task := self._tasks.get(order.number):
                # After its first step: a task that is cancelled sooner would never report.
                loop.call_soon(task.cancel)

    async def _run(self, number: int, claim: Claim) -> None:
        calls = self._calls
        running_claim.set(claim)
        running_number.set(number)
        self._mark[1] = number
        started = monotonic_ns()
        try:
            if calls.around is None:
                value = await self._call(claim)
            else:
                with calls.around(claim):
                    value = await self._call(claim)
            result = calls.result(number, started, value, None)
        except BaseException as error:
            result = calls.result(number, started, None, error)
        stopped = self._tasks.pop(number).cancelling() > 0
        if belongings := self._belongings.pop(number, None):
            await _settle(belongings, stopped)
        self._link.send(result)

    async def _call(self, claim: Claim) -> Any:
        value = self._calls.call(claim)
        return await value if inspect.isawaitable(value) else value

    def _new_task(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
        """Make the tasks that a job creates its own."""
        belongings = self._own()
        if belongings is None:
            return asyncio.Task(coroutine, loop=loop, **options)
        task = asyncio.Task(_Marked(coroutine, running_number.get(), self._mark), loop=loop, **options)
        belongings.tasks.add(task)
        task.add_done_callback(belongings.tasks.discard)
        return task

    def _own(self) -> Belongings | None:
        """Return the belongings of the job that is calling."""
        number = running_number.get()
        return self._belongings.setdefault(number, Belongings()) if number in self._tasks else None

    def _follow_subprocesses(self) -> None:
        """Give each subprocess pipes of its own. With the descriptors that all jobs share, their logs would mix."""
        start, signature = subprocess.Popen.__init__, inspect.signature(subprocess.Popen.__init__)

        def followed(process: subprocess.Popen[Any], *args: Any, **kwargs: Any) -> None:
            call, belongings, writers = signature.bind(process, *args, **kwargs), self._own(), []
            for stream, name in ((1, "stdout"), (2, "stderr")):
                if belongings and call.arguments.get(name) is None:
                    reader, call.arguments[name] = os.pipe()
                    writers.append(call.arguments[name])
                    copier = threading.Thread(
                        target=self._copy, args=(reader, stream, running_number.get()), daemon=True
                    )
                    belongings.copiers.append(copier)
                    copier.start()
            try:
                start(*call.args, **call.kwargs)
            finally:
                for writer in writers:
                    os.close(writer)
            if belongings:
                belongings.processes.append(process)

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


class _Executor(ThreadPoolExecutor):
    def __init__(self, own: Callable[[], Belongings | None]) -> None:
        # As many threads as jobs might wait on, where the default is a handful.
        super().__init__(max_workers=500, thread_name_prefix="job")
        self._own = own

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future = super().submit(fn, *args, **kwargs)
        if belongings := self._own():
            belongings.calls = [call for call in belongings.calls if not call.done()] + [future]
        return future


async def _settle(belongings: Belongings, stopped: bool) -> None:
    if stopped:
        for task in belongings.tasks:
            task.cancel()
        for started in belongings.processes:
            with suppress(psutil.Error):
                if started.returncode is None:
                    parent = psutil.Process(started.pid)
                    for process in [parent, *parent.children(recursive=True)]:
                        with suppress(psutil.Error):
                            process.kill()
        # While a thread or a stubborn task runs on, the job stays unreported, and the worker ends the whole child.
        while belongings.tasks or not all(call.done() for call in belongings.calls):
            await asyncio.sleep(0.01)
    deadline = monotonic_ns() + DRAIN_WAIT * 1e9
    while any(copier.is_alive() for copier in belongings.copiers) and monotonic_ns() < deadline:
        await asyncio.sleep(0.001)
