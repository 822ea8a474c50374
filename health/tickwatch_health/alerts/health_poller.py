"""Check health regularly, for the health alert and for the heartbeat."""

import logging
import time
from collections.abc import Callable
from math import inf

from tickwatch.scheduler import Scheduler
from tickwatch_health.alerts import outage
from tickwatch_health.alerts.deliverer import POLL
from tickwatch_health.alerts.evaluation import Condition, Unhealthy
from tickwatch_health.alerts.sending import DeliveryError, request
from tickwatch_health.monitor import RECOVERING, Monitor

logger = logging.getLogger("tickwatch")

# A bad grade raises an alert only once it has lasted this long, because a fleet that is starting is briefly unhealthy.
# It is longer than the 10 s for which a check keeps a bad grade.
SETTLE = 14.0
# An outage has an alert of its own, so a fleet is given this long to catch up after one.
SETTLE_AFTER_OUTAGE = 60.0
# A worker counts as live for 10 s, so one that is live after this long has written since this process could not.
OTHERS_HEARD_AFTER = 12.0
PING_EVERY = 60.0
# The heartbeat URL is not requested if the last good grade is older than this.
STALE_AFTER = 30.0


class HealthPoller:
    def __init__(self, app: Scheduler, database: outage.DatabaseStatus, on_settled: Callable[[], object]) -> None:
        self.heartbeat_url: str | None = None
        self._monitor = app.observers.get(Monitor)
        self._on_settled = on_settled
        self._was_stuck = False
        self._database = database
        self._condition: Condition = "unknown"
        self._unhealthy_since = inf
        self._settled = False
        self._working_at = -inf

    def condition(self) -> Condition:
        """Return the latest grade. A bad one is "unknown" until it has lasted, and around an outage."""
        now, database = time.monotonic(), self._database
        # Half the time is used, so that the health alert does not fire just ahead of the outage's own.
        after_outage = (
            database.failing_for() >= outage.DOWN_AFTER / 2 or now - database.recovered_at < SETTLE_AFTER_OUTAGE
        )
        unsettled = isinstance(self._condition, Unhealthy) and (after_outage or now - self._unhealthy_since < SETTLE)
        return "unknown" if unsettled else self._condition

    def check(self) -> float:
        was_settled = self._settled
        assessment, now = self._monitor.assess().result(), time.monotonic()
        report, status = assessment.report, assessment.report["status"]
        self._database.others_write = assessment.others_write and self._database.failing_for() > OTHERS_HEARD_AFTER
        if self._database.failing_for() >= outage.DOWN_AFTER:
            self._database.recovered_at = now
        # A queue is graded as stuck only after a long wait, so two sightings in a row are enough.
        queue = report["checks"].get("queue")
        stuck = bool(queue and queue["status"] == "degraded" and RECOVERING not in (queue["reason"] or ""))
        if stuck and self._was_stuck:
            self._unhealthy_since = -inf
        self._was_stuck = stuck
        self._working_at = now if status in ("healthy", "warning") else -inf
        if status == "healthy":
            self._condition, self._unhealthy_since = "healthy", inf
        else:
            summary = " ".join([f"Health is {status}.", *report["reasons"]])
            self._condition = Unhealthy("warning" if status == "warning" else "critical", summary)
            self._unhealthy_since = min(self._unhealthy_since, now)
        self._settled = now - self._unhealthy_since >= SETTLE
        if self._settled and not was_settled:
            self._on_settled()
        return POLL if status == "healthy" or self._settled else POLL / 2

    def ping(self) -> float:
        working = time.monotonic() - self._working_at < STALE_AFTER
        if not (self.heartbeat_url and working and self._database.failing_for() < outage.DOWN_AFTER):
            return POLL / 5
        try:
            request("GET", self.heartbeat_url)
        except DeliveryError as error:
            logger.warning("The heartbeat URL was not reached. %s", error)
            return PING_EVERY / 4
        return PING_EVERY
