"""Send a job's requests to the worker, and wait for the answers. They have a socket to themselves."""

import asyncio
import itertools
import os
import socket
import threading
from contextlib import suppress

from tickwatch.child.link import write_whole
from tickwatch.child.protocol import Ask, Lines, Reply, decode_replies, line
from tickwatch.jobs.requests import Answer, Request

_GONE = Answer(error="The worker ended before it answered.")


class SerialChannel:
    """For `def` jobs, whose threads take turns."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._replies = open(descriptor, "rb", closefd=False)  # noqa: SIM115
        self._lock = threading.Lock()
        self._tickets = itertools.count(1)
        self._pid = os.getpid()

    def ask(self, request: Request) -> Answer | None:
        if os.getpid() != self._pid:
            return None
        with self._lock:
            write_whole(self._descriptor, line(Ask(ticket := next(self._tickets), request)))
            # The answers to requests whose wait was interrupted may come first.
            for data in self._replies:
                [reply] = decode_replies(data)
                if reply.ticket == ticket:
                    return reply.answer
        return _GONE

    async def aask(self, request: Request) -> Answer | None:
        return self.ask(request)


class ConcurrentChannel(asyncio.Protocol):
    """For jobs on an event loop. The requests of one turn of the loop are sent together."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._loop: asyncio.AbstractEventLoop | None = None
        self._home = os.getpid(), threading.get_ident()
        self._tickets = itertools.count(1)
        self._lines = Lines()
        self._unsent: list[bytes] = []
        self._waiting: dict[int, asyncio.Future[Answer]] = {}

    async def open(self) -> None:
        loop = self._loop = asyncio.get_running_loop()
        self._transport, _ = await loop.connect_accepted_socket(lambda: self, socket.socket(fileno=self._descriptor))

    def close(self) -> None:
        self._loop = None
        self._transport.close()
        self._receive([Reply(ticket, _GONE) for ticket in self._waiting])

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
        self._unsent.append(line(Ask(ticket, request)))
        self._waiting[ticket] = self._loop.create_future()
        return await self._waiting[ticket]

    def data_received(self, data: bytes) -> None:
        self._receive(decode_replies(self._lines.feed(data)))

    def connection_lost(self, exc: Exception | None) -> None:
        self.close()

    def _receive(self, replies: list[Reply]) -> None:
        for reply in replies:
            # Its job may have been cancelled meanwhile.
            with suppress(asyncio.InvalidStateError):
                self._waiting.pop(reply.ticket).set_result(reply.answer)

    def _send(self) -> None:
        requests, self._unsent = self._unsent, []
        self._transport.write(b"".join(requests))
