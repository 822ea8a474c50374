"""Store what running handlers ask for. Requests that arrive during one commit share the next."""

import selectors
import socket
import time
from collections import deque
from functools import partial

from msgspec import DecodeError

from tickwatch.child.protocol import Ask, Lines, Reply, decode_asks, line
from tickwatch.errors import StorageError
from tickwatch.events import SchedulerFailed
from tickwatch.jobs.requests import answer_all
from tickwatch.repository import ScheduleRepository
from tickwatch.runtime.bus import Events
from tickwatch.runtime.loop import LONGEST_WAIT, Loop
from tickwatch.worker.waiter import Waiter, write_some

# With this many children asking, a commit waits up to FILL_WAIT seconds for most of those that the last one answered.
BUSY_CALLERS, FILL_WAIT, FILL_NAP = 4, 0.001, 0.0001


class _Caller:
    """The socket of one child."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self.lines = Lines()
        self.unsent = bytearray()


class Committer:
    """A failure is passed on as an answer. Only the handler knows whether its request is safe to repeat.

    The sockets belong to the thread of `loop`, which reads them itself: a handler waits for no other thread.
    """

    def __init__(self, repository: ScheduleRepository, events: Events) -> None:
        self._repository = repository
        self._events = events
        self._waiter = Waiter()
        self._new: deque[socket.socket] = deque()
        self._callers: set[_Caller] = set()
        self._asks: list[tuple[_Caller, Ask]] = []
        self._answered: set[_Caller] = set()
        self._answered_at = 0.0
        self.loop = Loop("requests", self.step, events, self._waiter.wake)

    def connect(self) -> int:
        """Return the descriptor of a new child's end of its socket. Any thread may call this."""
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        self._new.append(ours)
        self._waiter.wake()
        return theirs.detach()

    def step(self) -> float:
        while self._new:
            self._callers.add(caller := _Caller(self._new.popleft()))
            self._listen(caller)
        self._waiter.call_back(self._waiter.wait(LONGEST_WAIT), 0.0)
        if self._asks:
            self._wait_to_fill()
            asks, self._asks = self._asks, []
            self._answer(asks)
        return 0.0

    def close(self) -> None:
        """Free the descriptors, once the loop has ended."""
        for connection in (*self._new, *(caller.socket for caller in self._callers)):
            connection.close()
        self._waiter.close()

    def _wait_to_fill(self) -> None:
        """Let the callers that were just answered ask again. Busy ones would form many small groups otherwise."""
        while time.monotonic() < self._answered_at + FILL_WAIT:
            asking = {caller for caller, _ in self._asks}
            if len(asking | self._answered) < BUSY_CALLERS or len(self._answered - asking) <= len(asking) / 4:
                return
            time.sleep(FILL_NAP)
            self._waiter.call_back(self._waiter.wait(0), 0.0)

    def _answer(self, asks: list[tuple[_Caller, Ask]]) -> None:
        began = time.monotonic()
        answers = answer_all(self._repository, [ask.request for _, ask in asks])
        for (caller, ask), answer in zip(asks, answers, strict=True):
            caller.unsent += line(Reply(ask.ticket, answer))
        # A child may have ended since it asked.
        self._answered = {caller for caller, _ in asks} & self._callers
        for caller in self._answered:
            if write_some(caller.socket.fileno(), caller.unsent):
                # Its next requests wait until it has taken these answers.
                self._waiter.forget(caller.socket.fileno())
                self._waiter.watch(caller.socket.fileno(), partial(self._write_rest, caller), selectors.EVENT_WRITE)
        self._answered_at = time.monotonic()
        if error := next((answer.error for answer in answers if answer.error), None):
            self._events.publish([SchedulerFailed("requests", time.monotonic() - began, StorageError(error))])

    def _listen(self, caller: _Caller) -> None:
        self._waiter.watch(caller.socket.fileno(), partial(self._read, caller))

    def _read(self, caller: _Caller, _: float) -> bool:
        try:
            if data := caller.socket.recv(1 << 17):
                self._asks += [(caller, ask) for ask in decode_asks(caller.lines.feed(data))]
                return True
        except BlockingIOError:
            return True
        except (ConnectionError, DecodeError):
            # The child has ended, or was stopped in the middle of a message.
            pass
        self._waiter.forget(caller.socket.fileno())
        self._callers.remove(caller)
        caller.socket.close()
        return False

    def _write_rest(self, caller: _Caller, _: float) -> bool:
        if not write_some(caller.socket.fileno(), caller.unsent):
            self._waiter.forget(caller.socket.fileno())
            self._listen(caller)
        return True
