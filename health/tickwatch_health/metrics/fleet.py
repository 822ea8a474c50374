"""The state of the whole fleet, read from the database. Every node reports the same, so take `max`, never `sum`."""

import logging
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress

from prometheus_client import Metric

from tickwatch import Scheduler
from tickwatch.errors import TaskSchedulerError
from tickwatch.models import FAILURES, Totals
from tickwatch.monitoring.queries.tasks import TaskState
from tickwatch_health.backlog import BacklogCounter, Count
from tickwatch_health.facts import Facts
from tickwatch_health.metrics.failing_children import FailingChildren
from tickwatch_health.metrics.families import OTHER, gauge
from tickwatch_health.monitor import Assessment, Monitor
from tickwatch_health.reports import STATUSES, HealthReport
from tickwatch_health.single_flight import Call, SingleFlight

logger = logging.getLogger("tickwatch")

# Any queue can be named when enqueueing, so only this many that no task declares get series of their own.
MOST_UNDECLARED_QUEUES = 50

STATES = ("due", "held", "scheduled", "parked", "running")

Tasks = list[tuple[TaskState, Totals]]


class FleetGauges:
    def __init__(self, app: Scheduler) -> None:
        self._queries = app.queries
        self._monitor = app.observers.get(Monitor)
        self._paused: Collection[str] = ()
        self._children = FailingChildren(app.queries)
        self._failing_as_child: list[str] = []
        self._tasks = SingleFlight("metrics-tasks", self._read_tasks)
        self._backlog = app.observers.get(BacklogCounter)
        self._undeclared_queues: set[str] = set()

    def collect(self) -> Iterator[Metric]:
        """Begin the reads at once, so that the caller can do other work before it asks for the first gauge."""
        return self._gauges(self._monitor.assess(), self._tasks.start(), self._backlog.refresh())

    def _gauges(self, assessing: Call[Assessment], reading: Call[Tasks], counting: Call[None]) -> Iterator[Metric]:
        assessment, tasks = assessing.result(), None
        if assessment.facts is not None:
            try:
                tasks = reading.within(self._monitor.thresholds.timeout)
            except (TaskSchedulerError, TimeoutError):
                pass
            except Exception:
                logger.exception("The tasks could not be read for metrics")
        yield gauge(
            "database_up",
            "1 if this node can read and write the database. At 0, fleet gauges are left out.",
            int(tasks is not None),
        )
        yield from _health(assessment.report)
        if assessment.facts is None or tasks is None:
            return
        yield from _overview(assessment.facts)
        yield from _per_task(tasks)
        yield gauge(
            "task_failing_as_child",
            "1 if the latest execution failed as a workflow's child. Absent otherwise.",
            [({"task": task}, 1) for task in self._failing_as_child],
        )
        # If this count fails, the one before is reported.
        with suppress(Exception):
            self._backlog.wait(counting)
        if count := self._backlog.latest:
            yield from self._queues(count, tasks)

    def _read_tasks(self) -> Tasks:
        self._paused = self._queries.jobs.paused_queues()
        declared = self._queries.tasks.declared()
        totals = self._queries.history.totals([task.name for task in declared])
        self._failing_as_child = self._children.read(totals.values())
        return [(task, totals[task.name]) for task in declared]

    def _queues(self, count: Count, tasks: Tasks) -> Iterator[Metric]:
        ages = dict.fromkeys(sorted({task.options.queue for task, _ in tasks} | self._undeclared_queues), 0.0)
        jobs: Counter[tuple[str, str]] = Counter()
        due: Counter[str] = Counter()
        for lane in count.lanes:
            queue = lane.queue
            if queue not in ages:
                queue = queue if len(self._undeclared_queues) < MOST_UNDECLARED_QUEUES else OTHER
                self._undeclared_queues.add(queue)
            ages[queue] = max(count.waited(lane), ages.get(queue, 0.0))
            jobs.update({(queue, state): getattr(lane, state) for state in STATES})
            due[lane.handler] += lane.due
        yield gauge(
            "queue_jobs",
            "Unfinished jobs across the fleet.",
            [({"queue": queue, "state": state}, jobs[queue, state]) for queue in ages for state in STATES],
        )
        yield gauge(
            "queue_paused", "1 while the queue is paused.", [({"queue": q}, int(q in self._paused)) for q in ages]
        )
        yield gauge(
            "queue_oldest_due_age_seconds",
            "How long the oldest due job has waited.",
            [({"queue": queue}, age) for queue, age in ages.items()],
        )
        yield gauge(
            "task_due_jobs", "Due jobs that have not started.", [({"task": t.name}, due[t.name]) for t, _ in tasks]
        )


def _health(report: HealthReport) -> Iterator[Metric]:
    scale = ", ".join(f"{number} {status}" for number, status in enumerate(STATUSES))
    yield gauge("health_status", f"The overall grade: {scale}.", STATUSES.index(report["status"]))
    yield gauge(
        "health_check_status",
        f"The grade of each check: {scale}.",
        [({"check": name}, STATUSES.index(check["status"])) for name, check in report["checks"].items()],
    )


def _overview(facts: Facts) -> Iterator[Metric]:
    overview, counts, profiles = facts.overview, facts.counts, [worker.profile for worker in facts.workers]
    yield gauge(
        "tasks",
        "Tasks, stored ones included.",
        [({"state": "enabled"}, counts.enabled), ({"state": "disabled"}, counts.total - counts.enabled)],
    )
    yield gauge("tasks_with_errors", "Tasks whose schedule cannot be used.", counts.with_errors)
    yield gauge("due_tasks", "Tasks whose tick is due and not yet dispatched.", overview.due_tasks)
    yield gauge("tick_delay_seconds", "How overdue the oldest undispatched tick is.", facts.tick_delay)
    yield gauge("active_locks", "Running jobs that hold an overlap lock.", overview.active_locks)
    yield gauge("expired_leases", "Running jobs whose worker has stopped renewing.", overview.expired_leases)
    yield gauge("maintenance", "1 while maintenance is on.", int(overview.maintenance_since is not None))
    yield gauge(
        "recent_success_ratio",
        "Share of recent executions across the fleet that succeeded. 1 if there were none.",
        1 if facts.success_rate is None else facts.success_rate,
    )
    yield gauge("workers", "Live workers.", len(profiles))
    for name, about, plain, concurrent in (
        ("worker_slots", "Jobs that live workers can run at once.", "slots", "async_slots"),
        ("worker_busy_slots", "Slots in use at the latest heartbeats.", "busy", "async_busy"),
    ):
        fields = {"sync": plain, "async": concurrent}
        yield gauge(
            name, about, [({"kind": k}, sum(getattr(p, field) for p in profiles)) for k, field in fields.items()]
        )


def _per_task(tasks: Tasks) -> Iterator[Metric]:
    rows = [({"task": task.name}, task, totals) for task, totals in tasks]
    yield gauge("task_enabled", "1 unless the task is disabled.", [(k, int(t.disabled_at is None)) for k, t, _ in rows])
    yield gauge(
        "task_failing",
        "1 if the latest execution failed, timed out or was lost.",
        [(labels, int(totals.last_status in FAILURES)) for labels, _, totals in rows],
    )
    yield gauge(
        "task_last_success_timestamp_seconds",
        "When the task last succeeded. 0 if it never has.",
        [(labels, totals.last_success.timestamp() if totals.last_success else 0) for labels, _, totals in rows],
    )
    yield gauge(
        "task_next_due_timestamp_seconds",
        "When an enabled task with a schedule is next due, jitter included.",
        [(labels, task.due_at.timestamp()) for labels, task, _ in rows if task.due_at is not None],
    )
