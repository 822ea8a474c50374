"""Deliver events so that no receiver can hurt the sender, by raising or by being slow."""

import atexit
import inspect
import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any, TypeVar
from weakref import WeakSet

from blinker import ANY, Signal

from tickwatch.errors import ConfigurationError, did_you_mean
from tickwatch.events import Event

logger = logging.getLogger("tickwatch")

Receiver = Callable[[Any], object]
R = TypeVar("R", bound=Receiver)

# Seconds of full-speed work, and some tens of megabytes.
MAILBOX_SIZE = 100_000
MAILBOX_IDLE = 5.0


class Events:
    """One app's blinker signals. Each receiver is called on a thread of its own, with events in order."""

    def __init__(self) -> None:
        self.signals: dict[str, Signal] = {}
        self.scheduler_completed = self._signal("scheduler.completed")
        self.scheduler_failed = self._signal("scheduler.failed")
        self.task_dispatched = self._signal("task.dispatched")
        self.task_started = self._signal("task.started")
        self.task_executed = self._signal("task.executed")
        self.task_failed = self._signal("task.failed")
        self.task_skipped = self._signal("task.skipped")
        self.task_error = self._signal("task.error")
        self.worker_started = self._signal("worker.started")
        self.worker_stopped = self._signal("worker.stopped")
        self.worker_restarted = self._signal("worker.restarted")
        self.worker_forked = self._signal("worker.forked")
        self.health_changed = self._signal("health.changed")
        self.dropped = 0
        self._reset()
        _buses.add(self)

    def listen(self, *names: str) -> Callable[[R], R]:
        """Subscribe a `def` or `async def` function to the named events, or with no names to all of them."""
        signals = [self._named(name) for name in names or self.signals]

        def subscribe(receiver: R) -> R:
            for signal in signals:
                signal.connect(receiver, weak=False)
            return receiver

        return subscribe

    def tap(self, name: str, receiver: Callable[[Sequence[Any]], object]) -> Callable[[], None]:
        """Subscribe to whole batches on the sender's thread, and return the function that unsubscribes.

        A tap misses nothing, but it holds up the sender: it is for counters, and must never wait.
        """
        signal, tap = self._named(name), _Tap(receiver)
        signal.connect(tap, weak=False)
        return lambda: signal.disconnect(tap)

    def publish(self, events: Sequence[Event]) -> None:
        """Send events that are all of one kind."""
        if not events:
            return
        for receiver in self.signals[events[0].name].receivers_for(ANY):
            if isinstance(receiver, _Tap):
                _call(receiver, events, events[0].name)
            else:
                self._post(receiver, events)

    def flush(self, timeout: float = 2.0) -> bool:
        """Wait until the receivers have handled what was sent. False if time ran out."""
        caller = threading.current_thread()
        with self._changed:
            return self._changed.wait_for(
                lambda: not any(box.events for box in self._mailboxes.values() if box.thread is not caller), timeout
            )

    def _reset(self) -> None:
        self._changed = threading.Condition()
        self._mailboxes: dict[object, _Mailbox] = {}

    def _signal(self, name: str) -> Signal:
        self.signals[name] = Signal(name)
        return self.signals[name]

    def _named(self, name: str) -> Signal:
        if name not in self.signals:
            raise ConfigurationError(f"There is no event {name!r}.{did_you_mean(str(name), self.signals)}")
        return self.signals[name]

    def _post(self, receiver: Receiver, events: Sequence[Event]) -> None:
        with self._changed:
            box = self._mailboxes.get(_key(receiver))
            if box is None:
                thread = threading.Thread(target=self._deliver, args=[receiver], name="tickwatch-receiver", daemon=True)
                box = self._mailboxes[_key(receiver)] = _Mailbox(thread)
                thread.start()
            room = MAILBOX_SIZE - len(box.events)
            box.events.extend(events[:room])
            self._changed.notify_all()
            if len(events) > room:
                self.dropped += len(events) - room
                if time.monotonic() > box.quiet_until:
                    box.quiet_until = time.monotonic() + 60
                    logger.warning("%r is %d events behind, and misses new ones", receiver, MAILBOX_SIZE)

    def _deliver(self, receiver: Receiver) -> None:
        events = self._mailboxes[_key(receiver)].events
        while True:
            while events:
                # The event stays queued during the call, so that `flush` waits for the call too.
                _call(receiver, events[0], events[0].name)
                events.popleft()
            with self._changed:
                self._changed.notify_all()
                if not self._changed.wait_for(lambda: events, MAILBOX_IDLE):
                    del self._mailboxes[_key(receiver)]
                    return


class _Tap:
    def __init__(self, receiver: Receiver) -> None:
        self._receiver = receiver

    def __call__(self, events: object) -> None:
        self._receiver(events)


class _Mailbox:
    def __init__(self, thread: threading.Thread) -> None:
        self.thread = thread
        self.events: deque[Event] = deque()
        self.quiet_until = 0.0


def _key(receiver: Receiver) -> object:
    """A receiver need not be hashable, and a method is a new object each time that it is looked up."""
    return (id(receiver.__self__), id(receiver.__func__)) if inspect.ismethod(receiver) else id(receiver)


def _call(receiver: Receiver, payload: object, name: str) -> None:
    try:
        result = receiver(payload)
        if inspect.iscoroutine(result):
            import asyncio

            asyncio.run(result)
    except BaseException:
        logger.exception("A receiver of %s raised", name)


_buses: WeakSet[Events] = WeakSet()


@atexit.register
def _flush_all() -> None:
    for bus in _buses:
        bus.flush()


def _forget_threads() -> None:
    for bus in _buses:
        bus._reset()


os.register_at_fork(after_in_child=_forget_threads)
