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
from tickwatch_health.alerts.courier import POLL, REMIND_EVERY, Courier, backoff, log_failure

# Longer than a restart or a failover.
DOWN_AFTER = 15.0
# The other processes speak up after this long, in case the one that should have went down with the database.
STANDBY_AFTER = 300.0
KEPT_NOTICES = 10


class Contact:
    """How this process is faring with the database. A call that hangs counts like one that fails."""

    def __init__(self) -> None:
        self.error: str | None = None
        self.recovered_at = -inf
        self._failing_since: float | None = None

    def failing_for(self) -> float:
        since = self._failing_since
        return 0.0 if since is None else time.monotonic() - since

    @contextmanager
    def attempt(self) -> Iterator[None]:
        self._failing_since = self._failing_since or time.monotonic()
        failed = False
        try:
            yield
        except StorageError as error:
            self.error, failed = str(error), True
            raise
        finally:
            if not failed:
                if self.failing_for() >= DOWN_AFTER:
                    self.recovered_at = time.monotonic()
                self._failing_since = self.error = None


class OutageNotifier:
    """Tells one target of an outage and of its end. It has a thread of its own, since the courier's may hang."""

    def __init__(self, app_name: str, contact: Contact, courier: Courier) -> None:
        self._app_name = app_name
        self._contact = contact
        self._courier = courier
        self._firing: Alert | None = None
        self._notices: deque[Alert] = deque(maxlen=KEPT_NOTICES)
        self._failures = 0
        self._remind_at = inf

    def step(self) -> float:
        self._look()
        target = self._courier.target
        if not self._notices:
            return POLL
        if error := target.deliver(self._notices[0]):
            self._failures += 1
            log_failure(target, error, self._failures)
            return backoff(self._failures)
        self._notices.popleft()
        self._failures, self._remind_at = 0, time.monotonic() + REMIND_EVERY / SECOND
        return 0.0

    def _look(self) -> None:
        failing_for, now = self._contact.failing_for(), datetime.now(UTC)
        if self._firing is None:
            if failing_for >= (DOWN_AFTER if self._courier.is_speaker else STANDBY_AFTER):
                cause = self._contact.error or "The database does not answer."
                summary = f"No ticks are fired and no jobs are started. {cause}"
                self._firing = Alert(
                    app=self._app_name, kind="database", summary=summary, since=now, severity="critical"
                )
                self._notices.append(self._firing)
        elif failing_for < DOWN_AFTER:
            self._notices.append(replace(self._firing, resolved_at=now))
            self._firing = None
        elif self._courier.target.forgetful and not self._notices and time.monotonic() >= self._remind_at:
            self._notices.append(self._firing)
