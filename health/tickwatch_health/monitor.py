"""An app's health: its thresholds, added checks and recent grade."""

import logging
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import wait
from contextlib import suppress
from datetime import UTC, datetime
from typing import TypeVar

from msgspec import Struct

from tickwatch import Scheduler
from tickwatch.errors import TaskSchedulerError
from tickwatch.events import HealthChanged
from tickwatch.runtime.redaction import redact
from tickwatch_health import grading
from tickwatch_health.causes import SEE_THE_LOG, describe_failure
from tickwatch_health.facts import FactReader, Facts
from tickwatch_health.grading import failed, passed
from tickwatch_health.reports import STATUSES, CheckResult, HealthMetrics, HealthReport, HealthStatus, worst
from tickwatch_health.single_flight import Call, SingleFlight, settled
from tickwatch_health.thresholds import Thresholds
from tickwatch_health.writes import WriteProbe

logger = logging.getLogger("tickwatch")

T = TypeVar("T")
Answer = bool | str | None
Check = Callable[[], Answer | Awaitable[Answer]]

CACHE_FOR = 1.0
RECOVERING = "Recovering from this:"
# A worker of this process that is missing from the fleet for this long is not merely starting or stopping.
UNHEARD_FOR = 4.0


class Assessment(Struct, frozen=True):
    """A report, and the facts behind it if the database is usable. `others_write` says that some worker is live."""

    report: HealthReport
    facts: Facts | None
    others_write: bool = False


class Monitor:
    def __init__(self, app: Scheduler) -> None:
        self.thresholds = Thresholds()
        self._app = app
        self.writes = WriteProbe(app)
        reader = FactReader(app.queries)
        self._facts = SingleFlight("health-database", lambda: reader.read(self.thresholds))
        self._cache = SingleFlight("health-cache", app.cache.reachable)
        self._assessment = SingleFlight("health", self._assess)
        self._added: dict[str, tuple[SingleFlight[Answer], HealthStatus]] = {}
        self._status: HealthStatus = "healthy"
        # Each check's latest failure, and when it was seen.
        self._failures: dict[str, tuple[CheckResult, float]] = {}
        self._logged: dict[str, str] = {}
        self._outdated = False
        # Since when each worker of this process has been missing from the fleet.
        self._unheard_since: dict[str, float] = {}

    def assess(self, fresh: bool = False) -> Call[Assessment]:
        """Return a call that ends within the timeout, whatever hangs."""
        self._outdated |= fresh
        return self._assessment.start(0.0 if self._outdated else CACHE_FOR)

    def configure(self, thresholds: Thresholds) -> None:
        if thresholds != self.thresholds:
            self.thresholds, self._failures, self._outdated = thresholds, {}, True

    def add(self, name: str, check: Check, status: HealthStatus) -> None:
        self._added = self._added | {name: (SingleFlight("health-check", lambda: settled(check())), status)}
        self._outdated = True

    def _assess(self) -> Assessment:
        fresh, self._outdated, limits = self._outdated, False, self.thresholds
        with suppress(Exception):
            # Import the driver before the timeout starts, so that a slow import is not blamed on the database.
            # An error here is raised again by the read, which reports it.
            self._app.storage.prepare()
        reading, writing, pinging = self._facts.start(), self.writes.start(fresh), self._cache.start()
        added = [(name, flight.start(), status) for name, (flight, status) in self._added.items()]

        facts, problem = self._outcome("repository", reading)
        wait([writing], self.writes.patience(writing, limits.timeout, fresh))
        self.writes.look_for_lock()
        others_write = bool(facts and facts.workers)
        if facts is None:
            error = reading.exception() if reading.done() else None
            unknown = f"The database {problem}. {SEE_THE_LOG}"
            problem = describe_failure(self._app.storage, error, self.writes.known_cause() or unknown)
        else:
            problem = self.writes.problem(limits, others_write)
        checks = {"repository": passed()}
        if problem or facts is None:
            # Workers cannot report while nothing is stored, so the other checks would blame them.
            checks["repository"], facts = failed("critical", problem or ""), None
        else:
            checks |= {name: grade(facts, limits) for name, grade in grading.FROM_FACTS.items()}
            checks["success_rate"] = grading.success_rate(facts, limits, "success_rate" in self._failures)
        stalled = {worker.id: worker.profile.stalled for worker in (facts.workers if facts else ())}
        stalled |= {worker.id: loops for worker in self._app.workers if (loops := worker.stalled_loops())}
        stalled |= {worker: ["heartbeat"] for worker in self._unheard(facts)}
        checks["loops"] = grading.loops(stalled)
        checks["cache"] = (
            passed()
            if self._outcome("cache", pinging)[0]
            else failed("warning", f"{self._app.cache.problem} Meanwhile, reads go to the database.")
        )
        checks |= {name: self._graded(name, call, status) for name, call, status in added}
        return Assessment(
            self._report({name: self._with_recovery_delay(name, c) for name, c in checks.items()}, facts),
            facts,
            others_write,
        )

    def _unheard(self, facts: Facts | None) -> list[str]:
        """Return the workers of this process whose heartbeats are not stored, although the database takes writes."""
        now, live = time.monotonic(), {worker.id for worker in facts.workers} if facts else None
        missing = [worker.id for worker in self._app.workers if live is not None and worker.id not in live]
        self._unheard_since = {worker: self._unheard_since.get(worker, now) for worker in missing}
        return [worker for worker, since in self._unheard_since.items() if now - since > UNHEARD_FOR]

    def _outcome(self, name: str, call: Call[T]) -> tuple[T | None, str | None]:
        """Return a call's value, or else words for its failure that are fit for an open route."""
        error: BaseException | None
        try:
            error = call.exception(call.time_left(self.thresholds.timeout))
        except TimeoutError:
            error, problem = None, f"did not answer within {self.thresholds.timeout:g} s"
        else:
            if error is None:
                self._logged.pop(name, None)
                return call.result(), None
            problem = "failed with an error"
        detail = redact(str(error) if isinstance(error, TaskSchedulerError) else repr(error) if error else problem)
        if self._logged.get(name) != detail:
            self._logged[name] = detail
            logger.warning("Health check %s: %s", name, detail)
        return None, problem

    def _graded(self, name: str, call: Call[Answer], status: HealthStatus) -> CheckResult:
        answer, problem = self._outcome(name, call)
        if problem:
            return failed(status, f"The check {name!r} {problem}. The log has the details.")
        if not isinstance(answer, bool | str | None):
            return failed(status, f"The check {name!r} must return True, False, None or a reason.")
        if isinstance(answer, str) and answer:
            return failed(status, redact(answer).encode(errors="backslashreplace").decode())
        return failed(status, f"The check {name!r} does not pass.") if answer is False else passed()

    def _with_recovery_delay(self, name: str, result: CheckResult) -> CheckResult:
        """Let a grade get worse at once, and better only when it has stayed so."""
        now = time.monotonic()
        before, seen_at = self._failures.get(name, (passed(), now))
        better = STATUSES.index(result["status"]) < STATUSES.index(before["status"])
        if better and now - seen_at < self.thresholds.recovery:
            return failed(before["status"], f"{RECOVERING} {before['reason']}")
        if result["status"] == "healthy":
            self._failures.pop(name, None)
        else:
            self._failures[name] = result, now
        return result

    def _report(self, checks: dict[str, CheckResult], facts: Facts | None) -> HealthReport:
        status = worst(check["status"] for check in checks.values())
        ranked = sorted(checks.values(), key=lambda check: -STATUSES.index(check["status"]))
        reasons = [check["reason"] for check in ranked if check["reason"]]
        old, self._status = self._status, status
        if old != status:
            self._app.events.publish([HealthChanged(old, status, tuple(reasons))])
        return {
            "status": status,
            "timestamp": (facts.overview.now if facts else datetime.now(UTC)).isoformat(),
            "metrics": _figures(facts) if facts else {},
            "checks": checks,
            "reasons": reasons,
        }


def _figures(facts: Facts) -> HealthMetrics:
    overview = facts.overview
    return {
        "total_tasks": facts.counts.total,
        "enabled_tasks": facts.counts.enabled,
        "tasks_with_errors": facts.counts.with_errors,
        "due_tasks": overview.due_tasks,
        "active_locks": overview.active_locks,
        "expired_leases": overview.expired_leases,
        "workers": len(facts.workers),
        "maintenance": overview.maintenance_since is not None,
        "tick_delay_seconds": facts.tick_delay,
        "oldest_due_job_seconds": max([facts.unnoticed, *(each.waited for each in facts.lanes)]),
        "success_rate": facts.success_rate,
        "last_run": overview.last_run.isoformat() if overview.last_run else None,
    }
