"""Say that the database is down, without using it."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from math import inf

from msgspec.structs import replace

from tickwatch.clock import SECOND
from tickwatch.errors import StorageError
from tickwatch_health.alerts.alert import Alert
from tickwatch_health.alerts.deliverer import POLL, REMIND_EVERY, Deliverer, backoff, log_failure
from tickwatch_health.monitor import Monitor

# An outage is reported after this many seconds, which is longer than a restart or a failover takes.
DOWN_AFTER = 15.0
# After this long every process reports the outage, in case the one chosen to do so went down with the database.
STANDBY_AFTER = 300.0
KEPT_NOTICES = 10


class DatabaseStatus:
    """Whether this process's calls to the database succeed. A call that hangs counts like one that fails."""

    def __init__(self, monitor: Monitor) -> None:
        # Whether workers elsewhere are being heard, in which case no other process will report this fault.
        self.others_write = False
        self._monitor = monitor
        self._error: str | None = None
        self.recovered_at = -inf
        self._failing_since: float | None = None

    def failing_for(self) -> float:
        return max(self._calls_failing_for(), self._monitor.writes.failing_for())

    def cause(self) -> str:
        if self._calls_failing_for() >= DOWN_AFTER and self._error:
            return f"{self._monitor.writes.known_cause() or ''} {self._error}".strip()
        return self._monitor.writes.known_cause() or "The database does not answer, or commits no write."

    def _calls_failing_for(self) -> float:
        since = self._failing_since
        return 0.0 if since is None else time.monotonic() - since

    @contextmanager
    def attempt(self) -> Iterator[None]:
        self._failing_since = self._failing_since or time.monotonic()
        failed = False
        try:
            yield
        except StorageError as error:
            self._error, failed = str(error), True
            raise
        finally:
            if not failed:
                if self._calls_failing_for() >= DOWN_AFTER:
                    self.recovered_at = time.monotonic()
                self._failing_since = self._error = None


class OutageNotifier:
    """Tells one target of an outage and of its end. It has a thread of its own, since the deliverer's may hang."""

    def __init__(self, app_name: str, database: DatabaseStatus, deliverer: Deliverer) -> None:
        self._app_name = app_name
        self._database = database
        self._deliverer = deliverer
        self._firing: Alert | None = None
        self._notices: deque[Alert] = deque(maxlen=KEPT_NOTICES)
        self._failures = 0
        self._remind_at = inf
        self._remind_of_others_at = -inf

    def step(self) -> float:
        self._queue_notices()
        target = self._deliverer.target
        if not self._notices:
            self._remind()
            return POLL / 5
        if error := target.deliver(self._notices[0]):
            self._failures += 1
            log_failure(target, error, self._failures)
            return backoff(self._failures)
        self._notices.popleft()
        self._failures, self._remind_at = 0, time.monotonic() + REMIND_EVERY / SECOND
        return 0.0

    def _remind(self) -> None:
        """Repeat the alerts that were firing when the database failed, or the target would take them for resolved."""
        target, now = self._deliverer.target, time.monotonic()
        if target.needs_reminders and self._database.failing_for() >= DOWN_AFTER and now >= self._remind_of_others_at:
            failed = any(target.deliver(alert) for alert in self._deliverer.firing)
            self._remind_of_others_at = now + (POLL if failed else REMIND_EVERY / SECOND)

    def _queue_notices(self) -> None:
        failing_for, now = self._database.failing_for(), datetime.now(UTC)
        if self._firing is None:
            is_reporter = self._deliverer.reports_outages or self._database.others_write
            if failing_for >= (DOWN_AFTER if is_reporter else STANDBY_AFTER):
                summary = f"No ticks are fired and no jobs are started. {self._database.cause()}"
                self._firing = Alert(
                    app=self._app_name, kind="database", summary=summary, since=now, severity="critical"
                )
                self._notices.append(self._firing)
        elif failing_for < DOWN_AFTER:
            self._notices.append(replace(self._firing, resolved_at=now))
            self._firing = None
        elif self._deliverer.target.needs_reminders and not self._notices and time.monotonic() >= self._remind_at:
            self._notices.append(self._firing)
