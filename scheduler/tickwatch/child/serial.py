"""The child that runs `def` jobs, one after another."""

import os
import signal
from collections.abc import Iterator
from time import monotonic, monotonic_ns

from tickwatch.child.channels import SerialChannel
from tickwatch.child.link import Link
from tickwatch.child.loading import Loader
from tickwatch.child.protocol import Batch, Pipes, TooLate, decode_orders
from tickwatch.execution import context
from tickwatch.execution.event_loop import EventLoop
from tickwatch.execution.execute import Executor
from tickwatch.execution.steering import JobStopped


class SerialChild:
    """Reports each job before it starts the next."""

    def __init__(self, pipes: Pipes, link: Link, loader: Loader, loop: EventLoop, inbox: Iterator[bytes]) -> None:
        self._inbox = inbox
        channel = SerialChannel(pipes.requests)
        loader.enqueue_through(channel)
        self._tickets = pipes.control
        self._link = link
        self._loader = loader
        self._process = _JobProcess()
        self._executor = Executor(
            loader.handler, loader.middleware, link.progress, channel, loader.app, process=self._process.running
        )
        self._loop = loop

    def serve(self) -> None:
        link, process = self._link, self._process
        for data in self._inbox:
            [batch] = decode_orders(data)
            assert isinstance(batch, Batch)
            self._loader.learn(batch.recipes)
            last = batch.first + len(batch.claims) - 1
            for number, claim in enumerate(batch.claims, batch.first):
                started = monotonic_ns()
                result = link.result(number, started, self._executor.execute_blocking(claim, self._loop))
                link.wait_for_output()
                # Take the ticket first: once the worker has the result, it may add the tickets of the next batch.
                more = number < last and not process.stopping and self._take_ticket(batch.start_by)
                link.send(result)
                if process.stopping:
                    _die()
                if not more:
                    break

    def _take_ticket(self, start_by: float | None) -> bool:
        if start_by is not None and monotonic() > start_by:
            self._link.send(TooLate())
            return False
        try:
            return bool(os.read(self._tickets, 1))
        except BlockingIOError:
            return False


class _JobProcess:
    """Lends the whole process to one job, and takes it back. Meanwhile SIGTERM raises `JobStopped` in the job."""

    def __init__(self) -> None:
        self.stopping = False
        self._in_job = self._forked = False
        self._folder = os.open(".", getattr(os, "O_PATH", os.O_RDONLY))
        signal.signal(signal.SIGTERM, self._stop)
        os.register_at_fork(after_in_child=self._after_fork)

    def running(self, job: context.CurrentJob) -> "_JobProcess":
        context.only_job = job
        return self

    def __enter__(self) -> None:
        self._in_job = True

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._in_job = False
        # A process that the handler forked must not carry on as a second child.
        if self._forked:
            os._exit(error.code if isinstance(error, SystemExit) and isinstance(error.code, int) else error is not None)
        # Each job starts in the same directory, wherever the last one went.
        os.fchdir(self._folder)

    def _after_fork(self) -> None:
        self._forked = True
        signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def _stop(self, *_: object) -> None:
        self.stopping = True
        if self._in_job:
            raise JobStopped
        _die()


def _die() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.kill(os.getpid(), signal.SIGTERM)
