"""Deliver the journal to one target. Its progress is a note, so any process of the fleet can carry on."""

import logging
import secrets

from msgspec import Struct, field

from tickwatch.clock import SECOND, Instant
from tickwatch.scheduler import Scheduler
from tickwatch_health.alerts.alert import Alert
from tickwatch_health.alerts.journal import JOURNAL, Entry, Journal
from tickwatch_health.alerts.targets import Target

logger = logging.getLogger("tickwatch")

POLL = 5.0
# A process has this long to finish a delivery. After that it may have died, and another sends the alert again.
LEASE = 45 * SECOND
LONGEST_BACKOFF = 60.0
# Well inside Alertmanager's `resolve_timeout`, which is five minutes by default.
REMIND_EVERY = 60 * SECOND
# No lease, backoff or reminder lies further ahead than this, unless it was set while the clock was fast.
LONGEST_WAIT = 120 * SECOND
# If the process that reports outages has given no sign for this long, it was killed, and another takes over.
REPORTER_GONE = 90 * SECOND


def backoff(failures: int) -> float:
    return float(min(2 ** min(failures, 10), LONGEST_BACKOFF))


def log_failure(target: Target, error: str, failures: int) -> None:
    if failures == 1 or failures % 10 == 0:
        logger.warning("An alert did not reach the %s, and will be sent again. %s", target.description, error)


class Progress(Struct):
    # The journal's number when the target was first seen. The target is not told of alerts resolved before that.
    joined: int | None = None
    sent: list[int] = []
    failures: int = 0
    wait_until: Instant = 0
    reminded_at: Instant = 0
    # The process that will tell this target when the database is down. Stored notes call it `speaker`.
    outage_reporter: str | None = field(default=None, name="speaker")
    reporter_seen_at: Instant = 0

    def pending(self, journal: Journal) -> list[Entry]:
        """Return the next entry of each alert that has one."""
        firing, sent = {entry.number for entry in journal.firing.values()}, set(self.sent)
        first: dict[str, Entry] = {}
        for entry in journal.entries():
            if entry.number not in sent and (entry.number > (self.joined or 0) or entry.number in firing):
                first.setdefault(entry.alert.id, entry)
        return list(first.values())


class Deliverer:
    def __init__(self, app: Scheduler, target: Target) -> None:
        self.target = target
        # Until this process has reached the database it knows of no other, so it reports an outage itself.
        self.reports_outages = True
        # The alerts that were firing when the journal was last read.
        self.firing: list[Alert] = []
        self._app = app
        self._key = f"alerts/target/{target.key}"
        self._id = secrets.token_hex(8)
        self._registered = False

    def register(self) -> None:
        """Make the target known to the fleet. The newest process reports outages, as the likeliest to be alive."""
        while not self._registered:
            progress, revision = self._read()
            number = self._app.notes.read(JOURNAL, Journal)[0].number
            progress.joined = number if progress.joined is None else progress.joined
            progress.outage_reporter, progress.reporter_seen_at = self._id, self._app.queries.now()
            if self._write(progress, revision):
                # Set now, or an outage that began before the next step would have no process to report it.
                self.reports_outages = self._registered = True

    def unregister(self) -> None:
        progress, revision = self._read()
        self._registered = False
        if progress.outage_reporter == self._id:
            progress.outage_reporter = None
            self._write(progress, revision)

    def step(self) -> float:
        """Make one delivery if one is due, and return the seconds until the next."""
        self.register()
        progress, revision = self._read()
        self.reports_outages = progress.outage_reporter in (self._id, None)
        now = self._app.queries.now()
        if progress.outage_reporter is None or abs(now - progress.reporter_seen_at) > REPORTER_GONE:
            self._registered = False
            return 0.0
        if progress.outage_reporter == self._id and now - progress.reporter_seen_at > REPORTER_GONE / 3:
            progress.reporter_seen_at = now
            self._write(progress, revision)
            return 0.0
        journal, _ = self._app.notes.read(JOURNAL, Journal)
        self.firing = [entry.alert for entry in journal.firing.values()]
        pending = progress.pending(journal)
        reminders = list(journal.firing.values()) if self.target.needs_reminders else []
        if not pending and not reminders:
            return POLL
        due = progress.wait_until if pending else max(progress.wait_until, progress.reminded_at + REMIND_EVERY)
        if now < due <= now + LONGEST_WAIT:
            return min(POLL, (due - now) / SECOND)
        progress.wait_until = now + LEASE
        if not self._write(progress, revision):
            return 0.0
        # After a failure the next pending alert is tried, so that one which the target refuses does not block the rest.
        batch = [pending[progress.failures % len(pending)]] if pending else reminders
        error = next(filter(None, (self.target.deliver(entry.alert) for entry in batch)), None)
        self._record_result(journal, batch, error)
        return 0.0

    def _record_result(self, journal: Journal, batch: list[Entry], error: str | None) -> None:
        now, kept = self._app.queries.now(), {entry.number for entry in journal.entries()}
        while True:
            progress, revision = self._read()
            progress.failures = progress.failures + 1 if error else 0
            progress.wait_until = now + round(backoff(progress.failures) * SECOND) if error else 0
            if not error:
                sent = {*progress.sent, *(entry.number for entry in batch)}
                progress.sent = sorted(number for number in sent if number in kept or number > journal.number)
                if batch == list(journal.firing.values()):
                    progress.reminded_at = now
            if self._write(progress, revision):
                break
        if error:
            log_failure(self.target, error, progress.failures)

    def _read(self) -> tuple[Progress, int | None]:
        return self._app.notes.read(self._key, Progress)

    def _write(self, progress: Progress, revision: int | None) -> bool:
        return self._app.notes.write(self._key, progress, revision)
