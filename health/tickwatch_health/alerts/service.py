"""`Alerts` as its user sees it."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Self, TypeVar

from msgspec.structs import replace

from tickwatch.errors import StorageError
from tickwatch.runtime.loop import Loop
from tickwatch.scheduler import Scheduler
from tickwatch_health.alerts import targets
from tickwatch_health.alerts.alert import Alert
from tickwatch_health.alerts.clock_jumps import ClockJumps
from tickwatch_health.alerts.deliverer import POLL, Deliverer
from tickwatch_health.alerts.evaluation import Evaluation
from tickwatch_health.alerts.health_poller import HealthPoller
from tickwatch_health.alerts.journal import JOURNAL, Journal
from tickwatch_health.alerts.outage import DatabaseStatus, OutageNotifier
from tickwatch_health.alerts.overruns import RunTimer
from tickwatch_health.alerts.sending import host_of
from tickwatch_health.monitor import Monitor
from tickwatch_health.single_flight import SingleFlight

T = TypeVar("T", bound=str | Callable[[Alert], object])

# `stop` waits this long for a delivery in progress to be recorded. A slower one is repeated by another process.
STOP_WAIT = 2.0


class Alerts:
    """An app's alerts. Every `Alerts(app)` for one app is the same object."""

    def __new__(cls, app: Scheduler) -> Self:
        return app.observers.get(cls._make)

    @classmethod
    def _make(cls, app: Scheduler) -> Self:
        alerts = super().__new__(cls)
        alerts._set_up(app)
        return alerts

    def _set_up(self, app: Scheduler) -> None:
        self._app = app
        self._database = DatabaseStatus(app.observers.get(Monitor))
        self._run_timer = RunTimer()
        self._clock_jumps = ClockJumps()
        self._health_poller = HealthPoller(app, self._database, self._evaluate_soon)
        self._deliverers: list[Deliverer] = []
        self._loops: list[Loop] = []
        self._deliveries: list[Loop] = []
        self._lock = threading.Lock()

    @property
    def heartbeat_url(self) -> str | None:
        """Requested every minute while health is no worse than `warning`."""
        return self._health_poller.heartbeat_url

    @heartbeat_url.setter
    def heartbeat_url(self, url: str | None) -> None:
        if url := (url or "").strip():
            host_of(url, "heartbeat")
        self._health_poller.heartbeat_url = url or None

    def add_target(self, target: T, secret: str | None = None) -> T:
        """Send alerts to a URL, or to a `def` or `async def` function. `secret` signs a webhook's requests.

        Returns the target, so that it also works as a decorator. Adding one again changes nothing.
        """
        with self._lock:
            known = [deliverer.target for deliverer in self._deliverers]
            if callable(target):
                made: targets.Target = targets.Function(target, known)
            else:
                made = targets.from_url(str(target), secret)
            if all(each.key != made.key for each in known):
                self._deliverers.append(Deliverer(self._app, made))
                if self._loops:
                    self._serve(self._deliverers[-1])
        return target

    def start(self) -> None:
        """Watch and deliver in the background. Calling it again changes nothing."""
        with self._lock:
            if not self._loops:
                for deliverer in self._deliverers:
                    self._serve(deliverer)
                self._run("health", self._health_poller.check)
                self._run("alerts", self._evaluate)
                self._run("heartbeat-url", self._health_poller.ping)

    def stop(self) -> None:
        """Stop within two seconds. What has not been delivered stays in the database."""
        with self._lock:
            loops, self._loops, self._deliveries = self._loops, [], []
        if not loops:
            return
        deadline = time.monotonic() + STOP_WAIT
        for loop in loops:
            loop.stop()
        for loop in loops:
            loop.join(deadline - time.monotonic())
        if self._deliverers and self._database.failing_for() < STOP_WAIT / 2:
            # No thread can be started once the program is exiting.
            with suppress(RuntimeError, TimeoutError, StorageError):
                SingleFlight("alerts-stop", self._unregister).start().within(deadline - time.monotonic())

    def run_once(self) -> None:
        """Look at the store and deliver what is due, here and now, for a program that does not stay up."""
        while self._evaluate() == 0:
            pass
        self._each(self._drain)

    def firing(self) -> list[Alert]:
        """Return the fleet's unresolved alerts, critical ones first and then the newest."""
        entries = self._app.notes.read(JOURNAL, Journal)[0].firing.values()
        return [entry.alert for entry in sorted(entries, key=lambda e: (e.alert.severity != "critical", -e.number))]

    def test(self) -> list[tuple[str, str | None]]:
        """Fire and resolve a test alert at every target, without the database. Returns each with its error, if any."""
        now = datetime.now(UTC)
        summary = "This is a test of the alert targets. Nothing is wrong."
        alert = Alert(app=self._app.name, kind="test", summary=summary, since=now, severity="warning")

        def attempt(deliverer: Deliverer) -> tuple[str, str | None]:
            target = deliverer.target
            return target.description, target.deliver(alert) or target.deliver(replace(alert, resolved_at=now))

        return self._each(attempt)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def _evaluate(self) -> float:
        """Make one pass, and return the seconds until the next: 0 if another process wrote the journal first."""
        with self._database.attempt():
            # Register targets first, or a new one could miss an alert that this pass fires and the next resolves.
            for deliverer in self._deliverers:
                deliverer.register()
            # Only a process that stays up can put an alert off until the clock has settled.
            evaluation = Evaluation(self._app, self._run_timer, self._clock_jumps if self._loops else None)
            if not evaluation.run(self._health_poller.condition()):
                return 0.0
        if evaluation.has_news:
            for loop in self._deliveries:
                loop.wake()
        return POLL

    def _evaluate_soon(self) -> None:
        for loop in self._loops:
            if loop.name == "alerts":
                loop.wake()

    def _serve(self, deliverer: Deliverer) -> None:
        self._deliveries.append(self._run("alert-delivery", deliverer.step))
        self._run("alert-outage", OutageNotifier(self._app.name, self._database, deliverer).step)

    def _run(self, name: str, step: Callable[[], float]) -> Loop:
        loop = Loop(name, step, self._app.events)
        self._loops.append(loop)
        loop.start()
        return loop

    def _drain(self, deliverer: Deliverer) -> None:
        while deliverer.step() == 0:
            pass
        if not self._loops:
            deliverer.unregister()

    def _unregister(self) -> None:
        for deliverer in self._deliverers:
            deliverer.unregister()

    def _each(self, work: Callable[[Deliverer], Any]) -> list[Any]:
        with ThreadPoolExecutor(len(self._deliverers) or 1) as pool:
            return list(pool.map(work, self._deliverers))
