"""Call each receiver on a thread of its own, so that none can hurt the sender by raising or by being slow."""

import atexit
import inspect
import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakSet

from tickwatch.events import Event

logger = logging.getLogger("tickwatch")

Receiver = Callable[[Any], object]

# The most events that wait for one receiver: a few seconds of jobs at full speed, and some tens of megabytes.
MAILBOX_SIZE = 100_000
# A receiver's thread ends after this many seconds without an event.
MAILBOX_IDLE = 5.0
FLUSH_TIMEOUT = 2.0


class _Mailbox:
    """The events that wait for one receiver. The first is the one that it is handling."""

    def __init__(self, deliver: Callable[["_Mailbox"], None]) -> None:
        self.thread = threading.Thread(target=deliver, args=[self], name="tickwatch-receiver", daemon=True)
        # None while no event waits, so that an idle thread does not keep a weakly connected receiver alive.
        self.receiver: Receiver | None = None
        self.events: deque[Event] = deque()
        self.next_warning = 0.0


class Delivery:
    """The mailboxes of one app's receivers."""

    def __init__(self) -> None:
        self.dropped = 0
        self.reset()
        _deliveries.add(self)

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._mailboxes: dict[object, _Mailbox] = {}

    def post(self, receiver: Receiver, events: Sequence[Event]) -> None:
        key = _key(receiver)
        with self._changed:
            box = self._mailboxes.get(key)
            if box is None:
                box = _Mailbox(lambda box: self._deliver(key, box))
                box.thread.start()
                self._mailboxes[key] = box
            room = MAILBOX_SIZE - len(box.events)
            box.receiver = receiver
            box.events.extend(events[:room])
            self._changed.notify_all()
            if len(events) > room:
                self.dropped += len(events) - room
                if time.monotonic() > box.next_warning:
                    box.next_warning = time.monotonic() + 60
                    logger.warning("%r is %d events behind, and misses new ones", receiver, MAILBOX_SIZE)

    def flush(self, timeout: float = FLUSH_TIMEOUT) -> bool:
        """Wait until every mailbox is empty, except the caller's own. False if time ran out."""
        caller = threading.current_thread()
        with self._changed:
            return self._changed.wait_for(
                lambda: all(box.receiver is None or box.thread is caller for box in self._mailboxes.values()), timeout
            )

    def finish(self, receiver: Receiver, name: str) -> None:
        """Deal with the events of this name that still wait for a receiver that has just been disconnected."""
        with self._changed:
            box = self._mailboxes.get(_key(receiver))
            if box is None or box.receiver is None:
                return
            if box.thread is threading.current_thread() and box.events:
                # The receiver disconnected itself, so it wants nothing after the event that it is handling.
                current, *waiting = box.events
                box.events = deque([current, *(event for event in waiting if event.name != name)])
            else:
                self._changed.wait_for(lambda: box.receiver is None, FLUSH_TIMEOUT)

    def _deliver(self, key: object, box: _Mailbox) -> None:
        while True:
            while box.events and box.receiver is not None:
                call_receiver(box.receiver, box.events[0], box.events[0].name)
                box.events.popleft()
            with self._changed:
                if box.events:
                    continue
                box.receiver = None
                self._changed.notify_all()
                if not self._changed.wait_for(lambda: box.events, MAILBOX_IDLE):
                    del self._mailboxes[key]
                    return


def call_receiver(receiver: Receiver, payload: object, name: str) -> None:
    """Call a `def` or `async def` receiver, and log whatever it raises."""
    try:
        result = receiver(payload)
        if inspect.iscoroutine(result):
            import asyncio

            asyncio.run(result)
    except BaseException:
        logger.exception("A receiver of %s raised", name)


def _key(receiver: Receiver) -> object:
    """Identify a receiver. It need not be hashable, and a bound method is a new object each time it is looked up."""
    return (id(receiver.__self__), id(receiver.__func__)) if inspect.ismethod(receiver) else id(receiver)


_deliveries: WeakSet[Delivery] = WeakSet()


@atexit.register
def _flush_all() -> None:
    for delivery in list(_deliveries):
        delivery.flush()


def _reset_after_fork() -> None:
    """A forked process has the parent's mailboxes but not their threads, so it starts with none."""
    for delivery in _deliveries:
        delivery.reset()


os.register_at_fork(after_in_child=_reset_after_fork)
