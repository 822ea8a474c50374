"""A child's life: import the app, then run batches until the worker closes the pipe."""

import asyncio
import gc
import os
import signal
import sys
from collections.abc import Iterator
from time import monotonic_ns
from types import CoroutineType

import msgspec

from tickwatch.child.calls import Calls, Stopped
from tickwatch.child.concurrent import ConcurrentChild
from tickwatch.child.link import Link
from tickwatch.child.protocol import Batch, Boot, Pipes, Ready, Result, decode_orders
from tickwatch.execution import context
from tickwatch.execution.describe import describe_error
from tickwatch.repository.records import Claim


def main(pipes: Pipes) -> None:
    link = Link(pipes)
    with open(pipes.inbox, "rb") as inbox:
        if not (first := inbox.readline()):
            return
        boot = msgspec.json.decode(first, type=Boot)
        try:
            calls = Calls(boot)
        except BaseException as error:
            link.send(Ready(0, describe_error(error)))
            sys.exit(1)
        link.capture_logging()
        # What the imports made is here to stay, and need not be walked by every full collection.
        gc.freeze()
        # The worker sends nothing more until it has this, so nothing is left in the file's buffer.
        link.send(Ready(calls.memory))
        if boot.is_async:
            asyncio.run(ConcurrentChild(pipes, link, calls).serve())
        else:
            SerialChild(pipes, link, calls).serve(inbox)


class SerialChild:
    """Runs `def` jobs one after another, and reports each before it starts the next."""

    def __init__(self, pipes: Pipes, link: Link, calls: Calls) -> None:
        self._tickets = pipes.control
        self._link = link
        self._calls = calls
        # Each job starts in this directory, wherever the last one went.
        self._folder = os.open(".", getattr(os, "O_PATH", os.O_RDONLY))
        self._in_handler = self._stopping = self._forked = False
        signal.signal(signal.SIGTERM, self._stop)
        os.register_at_fork(after_in_child=self._after_fork)

    def serve(self, inbox: Iterator[bytes]) -> None:
        for data in inbox:
            [batch] = decode_orders(data)
            assert isinstance(batch, Batch)
            self._calls.learn(batch.recipes)
            last = batch.first + len(batch.claims) - 1
            for number, claim in enumerate(batch.claims, batch.first):
                result = self._run(number, claim)
                self._link.settle()
                # Before the result: once the worker has that, tickets in the pipe may belong to the next batch.
                more = number < last and not self._stopping and self._take_ticket()
                self._link.send(result)
                if self._stopping:
                    _die()
                if not more:
                    break

    def _run(self, number: int, claim: Claim) -> Result:
        calls = self._calls
        context.only_claim = claim
        started = monotonic_ns()
        try:
            try:
                self._in_handler = True
                if calls.around is None:
                    value = self._call(claim)
                else:
                    with calls.around(claim):
                        value = self._call(claim)
            finally:
                self._in_handler = False
        except BaseException as raised:
            return self._result(number, started, None, raised)
        return self._result(number, started, value, None)

    def _result(self, number: int, started: int, value: object, error: BaseException | None) -> Result:
        # A process that the handler forked must not carry on as a second child.
        if self._forked:
            os._exit(error.code if isinstance(error, SystemExit) and isinstance(error.code, int) else bool(error))
        os.fchdir(self._folder)
        return self._calls.result(number, started, value, error)

    def _after_fork(self) -> None:
        self._forked = True
        signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def _call(self, claim: Claim) -> object:
        value = self._calls.call(claim)
        # A decorator may hide that a function is async.
        return asyncio.run(value) if type(value) is CoroutineType else value

    def _take_ticket(self) -> bool:
        try:
            return bool(os.read(self._tickets, 1))
        except BlockingIOError:
            return False

    def _stop(self, *_: object) -> None:
        self._stopping = True
        if self._in_handler:
            raise Stopped
        _die()


def _die() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    os.kill(os.getpid(), signal.SIGTERM)
