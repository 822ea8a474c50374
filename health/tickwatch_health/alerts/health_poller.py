"""Check health regularly, for the health alert and for the heartbeat."""

import logging
import time
from math import inf

from tickwatch.scheduler import Scheduler
from tickwatch_health.alerts import outage
from tickwatch_health.alerts.courier import POLL
from tickwatch_health.alerts.sending import DeliveryError, request
from tickwatch_health.alerts.survey import Condition, Illness
from tickwatch_health.check import SchedulerHealthCheck

logger = logging.getLogger("tickwatch")

# A fleet that is starting, or catching up after an outage that has had its own alert, is briefly unwell.
# The first is longer than the 10 s for which a check keeps a bad grade.
SETTLE = 14.0
SETTLE_AFTER_OUTAGE = 60.0
PING_EVERY = 60.0
# A grade older than this says nothing.
STALE_AFTER = 30.0


class HealthPoller:
    def __init__(self, app: Scheduler, contact: outage.Contact) -> None:
        self.heartbeat_url: str | None = None
        self._app = app
        self._contact = contact
        self._condition: Condition = "unknown"
        self._ill_since = inf
        self._working_at = -inf

    def condition(self) -> Condition:
        now, contact = time.monotonic(), self._contact
        after_outage = contact.failing_for() >= outage.DOWN_AFTER or now - contact.recovered_at < SETTLE_AFTER_OUTAGE
        unsettled = isinstance(self._condition, Illness) and (after_outage or now - self._ill_since < SETTLE)
        return "unknown" if unsettled else self._condition

    def check(self) -> float:
        report, now = SchedulerHealthCheck(self._app).check(), time.monotonic()
        status = report["status"]
        self._working_at = now if status in ("healthy", "warning") else -inf
        if status == "healthy":
            self._condition, self._ill_since = "well", inf
        else:
            summary = " ".join([f"Health is {status}.", *report["reasons"]])
            self._condition = Illness("warning" if status == "warning" else "critical", summary)
            self._ill_since = min(self._ill_since, now)
        return POLL

    def ping(self) -> float:
        working = time.monotonic() - self._working_at < STALE_AFTER
        if not (self.heartbeat_url and working and self._contact.failing_for() < outage.DOWN_AFTER):
            return POLL / 5
        try:
            request("GET", self.heartbeat_url)
        except DeliveryError as error:
            logger.warning("The heartbeat URL was not reached. %s", error)
            return PING_EVERY / 4
        return PING_EVERY
