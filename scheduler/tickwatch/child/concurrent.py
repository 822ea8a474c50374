"""The child that runs `async def` jobs side by side on one event loop."""

import asyncio
import inspect
import mmap
import os
import signal
import subprocess
import threading
from time import monotonic_ns
from typing import Any

from tickwatch.child.channels import ConcurrentChannel
from tickwatch.child.link import Link, running_number
from tickwatch.child.loading import Loader
from tickwatch.child.marked import Marked, cancelled, first_cancellation
from tickwatch.child.page import INTERRUPT_SIGNAL, INTERRUPTED, REVOKED, RUNNING, SIZE, STARTED, TURN, TURNED
from tickwatch.child.protocol import Batch, Lines, Pipes, Subprocess, decode_orders
from tickwatch.child.spawned import JobThreads, Spawned, wind_up
from tickwatch.execution.execute import Executor
from tickwatch.repository.records import Claim


class ConcurrentChild:
    def __init__(self, pipes: Pipes, link: Link, loader: Loader) -> None:
        self._inbox = pipes.inbox
        self._link = link
        self._loader = loader
        self._channel = ConcurrentChannel(pipes.requests)
        loader.enqueue_through(self._channel)
        self._executor = Executor(loader.handler, loader.middleware, link.progress, self._channel, loader.app)
        self._page = memoryview(mmap.mmap(pipes.control, SIZE)).cast("q")
        self._lines = Lines()
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._spawned: dict[int, Spawned] = {}
        self._closed = asyncio.Event()
        self._turning = False

    async def serve(self) -> None:
        loop = asyncio.get_running_loop()
        loop.set_default_executor(JobThreads(self._own, self._page))
        loop.set_task_factory(self._new_task)
        self._follow_subprocesses()
        signal.signal(INTERRUPT_SIGNAL, self._interrupt)
        await self._channel.open()
        loop.add_reader(self._inbox, self._read, loop)
        await self._closed.wait()

    def _read(self, loop: asyncio.AbstractEventLoop) -> None:
        if not (data := os.read(self._inbox, 1 << 20)):
            loop.remove_reader(self._inbox)
            self._channel.close()
            self._closed.set()
        for order in decode_orders(self._lines.feed(data)):
            if isinstance(order, Batch):
                self._loader.learn(order.recipes)
                for number, claim in enumerate(order.claims, order.first):
                    self._tasks[number] = asyncio.Task(Marked(self._run(number, claim), number, self._page), loop=loop)
            elif task := self._tasks.get(order.number):
                # Cancel it after its first step: a task that is cancelled before it has started would never report.
                loop.call_soon(_cancel, task)
        if not self._turning:
            self._turn(loop)

    def _turn(self, loop: asyncio.AbstractEventLoop) -> None:
        """Show the worker that the loop is not blocked, for as long as there are jobs."""
        self._page[TURNED], self._turning = monotonic_ns(), bool(self._tasks)
        if self._turning:
            loop.call_later(TURN, self._turn, loop)

    def _interrupt(self, *_: object) -> None:
        """Cancel a job in the middle of code that blocks the loop, so that the other jobs need not end with it."""
        number = self._page[RUNNING]
        if number == self._page[INTERRUPTED] and number in self._tasks:
            first_cancellation(asyncio.current_task())
            raise asyncio.CancelledError

    async def _run(self, number: int, claim: Claim) -> None:
        if number <= self._page[REVOKED]:
            del self._tasks[number]
            return
        running_number.set(number)
        self._page[STARTED] = number
        started = monotonic_ns()
        result = self._link.result(number, started, await self._executor.execute(claim))
        task = self._tasks.pop(number)
        if spawned := self._spawned.pop(number, None):
            await wind_up(spawned, task.cancelling() > 0 or self._was_stopped(number, task))
        self._link.send(result)

    def _was_stopped(self, number: int, task: asyncio.Task[None]) -> bool:
        return task in cancelled or number == self._page[INTERRUPTED]

    def _new_task(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
        """Make the tasks that a job creates its own."""
        spawned = self._own()
        if spawned is None:
            return asyncio.Task(coroutine, loop=loop, **options)
        task = asyncio.Task(Marked(coroutine, running_number.get(), self._page), loop=loop, **options)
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
                self._link.send(Subprocess(running_number.get(), process.pid))

        subprocess.Popen.__init__ = followed  # type: ignore[method-assign,assignment]

    def _copy(self, reader: int, stream: int, number: int) -> None:
        with open(reader, "rb", buffering=0) as pipe:
            while data := pipe.read(65536):
                self._link.output(stream, data, number)


def _cancel(task: asyncio.Task[None]) -> None:
    if first_cancellation(task):
        task.cancel()
