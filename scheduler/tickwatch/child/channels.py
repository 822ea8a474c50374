"""Send a job's requests to the worker, and wait for the answers, which come down the pipe that brings jobs."""

import asyncio
import itertools
import os
import threading
from collections.abc import Iterator

from tickwatch.child.link import Link
from tickwatch.child.protocol import Ask, Reply, decode_orders
from tickwatch.jobs.requests import Answer, Request


class SerialChannel:
    """While a batch runs, the worker sends nothing but answers, so whoever asks can read the pipe."""

    def __init__(self, link: Link, inbox: Iterator[bytes]) -> None:
        self._link = link
        self._inbox = inbox
        self._lock = threading.Lock()
        self._tickets = itertools.count(1)
        self._pid = os.getpid()
        self._open = False

    def set_open(self, is_open: bool) -> None:
        """Closing waits for a thread that has outlived its job, which would otherwise read the next batch."""
        with self._lock:
            self._open = is_open

    def ask(self, request: Request) -> Answer | None:
        if os.getpid() != self._pid:
            return None
        with self._lock:
            if not self._open:
                return None
            self._link.send(Ask([(ticket := next(self._tickets), request)]))
            # The answers to requests whose wait was interrupted may come first.
            for data in self._inbox:
                [reply] = decode_orders(data)
                if isinstance(reply, Reply) and reply.answers[0][0] == ticket:
                    return reply.answers[0][1]
        return None

    async def aask(self, request: Request) -> Answer | None:
        return self.ask(request)


class ConcurrentChannel:
    """The requests of one turn of the loop go in one message. Whoever reads the pipe passes it each reply."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._loop: asyncio.AbstractEventLoop | None = None
        self._home = os.getpid(), threading.get_ident()
        self._tickets = itertools.count(1)
        self._unsent: list[tuple[int, Request]] = []
        self._waiting: dict[int, asyncio.Future[Answer]] = {}

    def open(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop

    def ask(self, request: Request) -> Answer | None:
        # On the loop's own thread, waiting would keep the answer from being read.
        if os.getpid() != self._home[0] or threading.get_ident() == self._home[1] or (loop := self._loop) is None:
            return None
        return asyncio.run_coroutine_threadsafe(self.aask(request), loop).result()

    async def aask(self, request: Request) -> Answer | None:
        if self._loop is None or asyncio.get_running_loop() is not self._loop:
            return self.ask(request)
        if not self._unsent:
            self._loop.call_soon(self._send)
        ticket = next(self._tickets)
        self._unsent.append((ticket, request))
        self._waiting[ticket] = self._loop.create_future()
        return await self._waiting[ticket]

    def receive(self, reply: Reply) -> None:
        for ticket, answer in reply.answers:
            if not (future := self._waiting.pop(ticket)).done():
                future.set_result(answer)

    def close(self) -> None:
        """Call when the worker has closed the pipe."""
        self._loop = None
        gone = Answer(error="The worker ended before it answered.")
        self.receive(Reply([(ticket, gone) for ticket in self._waiting]))

    def _send(self) -> None:
        requests, self._unsent = self._unsent, []
        self._link.send(Ask(requests))
