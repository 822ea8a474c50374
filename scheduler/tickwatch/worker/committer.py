"""Store what running handlers ask for. Requests that arrive during one commit share the next, and none lingers."""

import time
from collections import deque
from collections.abc import Callable

from tickwatch.child.protocol import Ask, Reply
from tickwatch.errors import StorageError
from tickwatch.events import SchedulerFailed
from tickwatch.jobs.requests import answer_all
from tickwatch.repository import ScheduleRepository
from tickwatch.runtime.bus import Events
from tickwatch.runtime.loop import Loop

Send = Callable[[Reply], None]


class Committer:
    """A failure is passed on as an answer. Only the handler knows whether its request is safe to repeat."""

    def __init__(self, repository: ScheduleRepository, events: Events) -> None:
        self._repository = repository
        self._events = events
        self._asks: deque[tuple[Ask, Send]] = deque()
        self.loop = Loop("requests", self.step, events)

    def add(self, ask: Ask, send: Send) -> None:
        self._asks.append((ask, send))
        self.loop.wake()

    def step(self) -> float:
        if not (asks := [self._asks.popleft() for _ in range(len(self._asks))]):
            return 60.0
        began = time.monotonic()
        answers = answer_all(self._repository, [request for ask, _ in asks for _, request in ask.requests])
        remaining = iter(answers)
        for ask, send in asks:
            send(Reply([(ticket, next(remaining)) for ticket, _ in ask.requests]))
        if error := next((answer.error for answer in answers if answer.error), None):
            self._events.publish([SchedulerFailed("requests", time.monotonic() - began, StorageError(error))])
        return 0.0 if self._asks else 60.0
