"""Helpers for testing an app's tasks without a worker, and without waiting."""

from datetime import UTC, datetime
from typing import Any, Self

from tickwatch.clock import SECOND, Duration, Instant, to_datetime, to_instant, to_seconds
from tickwatch.events import Event
from tickwatch.scheduler import Scheduler
from tickwatch.testing.running import run_jobs

__all__ = ["Clock", "EventRecorder", "run_jobs"]


class Clock:
    """A clock that stands still until it is advanced. Use it with `app.configure(clock=clock)`."""

    def __init__(self, start: datetime | None = None) -> None:
        self._now = to_instant(start or datetime.now(UTC), "start")

    def __call__(self) -> Instant:
        return self._now

    @property
    def now(self) -> datetime:
        return to_datetime(self._now)

    def advance(self, duration: Duration | str) -> None:
        self._now += round(to_seconds(duration, "duration") * SECOND)

    def set(self, moment: datetime) -> None:
        self._now = to_instant(moment, "moment")


class EventRecorder:
    """Collects an app's events, in order and at once. As a context manager it stops on exit."""

    def __init__(self, app: Scheduler) -> None:
        self.events: list[Event] = []
        self._untaps = [app.events.tap(name, self.events.extend) for name in app.events.signals]

    @property
    def names(self) -> list[str]:
        return [event.name for event in self.events]

    def named(self, name: str) -> list[Any]:
        return [event for event in self.events if event.name == name]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for untap in self._untaps:
            untap()
