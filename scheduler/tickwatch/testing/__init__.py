"""Helpers for testing an app's tasks without a worker, and without waiting."""

from typing import Any, Self

from tickwatch.events import Event
from tickwatch.scheduler import Scheduler
from tickwatch.testing.clock import Clock
from tickwatch.testing.harness import Harness, isolated
from tickwatch.testing.running import arun_jobs, run_jobs

__all__ = ["Clock", "EventRecorder", "Harness", "arun_jobs", "isolated", "run_jobs"]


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
