"""`app.events`: a blinker signal for each kind of event, and the taps that count them."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from blinker import ANY, NamedSignal, Signal

from tickwatch.errors import ConfigurationError, did_you_mean
from tickwatch.events import Event
from tickwatch.runtime.delivery import FLUSH_TIMEOUT, Delivery, Receiver, call_receiver

R = TypeVar("R", bound=Receiver)
Tap = Callable[[Sequence[Any]], object]


class Events:
    """One app's blinker signals. Each receiver is called on a thread of its own, with events in order.

    `sender` is the object that `connect(receiver, sender=...)` is matched against. It is held weakly.
    """

    def __init__(self, sender: object = ANY) -> None:
        self._sender = weakref.ref(sender)
        self._delivery = Delivery()
        # Taps are kept apart from the signals, so that muting or inspecting a signal concerns only its receivers.
        self._taps: dict[str, dict[object, Tap]] = {}
        self.signals: dict[str, Signal] = {}
        self.scheduler_completed = self._signal("scheduler.completed")
        self.scheduler_failed = self._signal("scheduler.failed")
        self.task_dispatched = self._signal("task.dispatched")
        self.task_started = self._signal("task.started")
        self.task_executed = self._signal("task.executed")
        self.task_failed = self._signal("task.failed")
        self.task_snoozed = self._signal("task.snoozed")
        self.task_parked = self._signal("task.parked")
        self.task_progressed = self._signal("task.progressed")
        self.task_expired = self._signal("task.expired")
        self.task_skipped = self._signal("task.skipped")
        self.task_error = self._signal("task.error")
        self.worker_started = self._signal("worker.started")
        self.worker_stopped = self._signal("worker.stopped")
        self.worker_restarted = self._signal("worker.restarted")
        self.worker_forked = self._signal("worker.forked")
        self.worker_import_not_shared = self._signal("worker.import_not_shared")
        self.worker_child_replaced = self._signal("worker.child_replaced")
        self.health_changed = self._signal("health.changed")

    @property
    def dropped(self) -> int:
        """Count the events that receivers missed because they were too far behind."""
        return self._delivery.dropped

    def listen(self, *names: str) -> Callable[[R], R]:
        """Subscribe a `def` or `async def` function to the named events, or with no names to all of them."""
        signals = [self._named(name) for name in names or self.signals]

        def subscribe(receiver: R) -> R:
            for signal in signals:
                signal.connect(receiver, weak=False)
            return receiver

        return subscribe

    def tap(self, name: str, receiver: Tap) -> Callable[[], object]:
        """Subscribe to whole batches on the sender's thread, and return the function that unsubscribes.

        A tap misses nothing, even while the signal is muted. It holds up the sender, so it must never wait.
        """
        self._named(name)
        taps, key = self._taps[name], object()
        taps[key] = receiver
        return lambda: taps.pop(key, None)

    def has_subscribers(self, name: str) -> bool:
        """Say whether a tap or a receiver is attached. If none is, the sender need not build the events."""
        return bool(self._taps[name] or self.signals[name].receivers)

    def publish(self, events: Sequence[Event], muted: bool | None = None) -> None:
        """Send events that are all of one kind. Who receives them is decided now, not when they are delivered.

        A sender that has held events back passes `muted`, as the signal had it when they were caused.
        """
        if not events:
            return
        name = events[0].name
        # Copied, because another thread may add or remove a tap meanwhile.
        for tap in self._taps[name].copy().values():
            call_receiver(tap, events, name)
        signal = self.signals[name]
        if signal.receivers and not (signal.is_muted if muted is None else muted):
            for receiver in signal.receivers_for(self._sender()):
                self._delivery.post(receiver, events)

    def flush(self, timeout: float = FLUSH_TIMEOUT) -> bool:
        """Wait until the receivers have handled what was sent. False if time ran out."""
        return self._delivery.flush(timeout)

    def _signal(self, name: str) -> Signal:
        self.signals[name], self._taps[name] = _EventSignal(name, self._delivery, self._sender), {}
        return self.signals[name]

    def _named(self, name: str) -> Signal:
        if name not in self.signals:
            raise ConfigurationError(f"There is no event {name!r}.{did_you_mean(str(name), self.signals)}")
        return self.signals[name]


class _EventSignal(NamedSignal):
    def __init__(self, name: str, delivery: Delivery, sender: Callable[[], object]) -> None:
        super().__init__(name)
        self._delivery = delivery
        self._sender = sender

    def disconnect(self, receiver: Callable[..., Any], sender: Any = ANY) -> None:
        """Also wait for the events already sent, since blinker's callers expect no call once this has returned."""
        super().disconnect(receiver, sender)
        if receiver not in self.receivers_for(self._sender()):
            self._delivery.finish(receiver, self.name)
