"""Reads about unfinished work, and what holds it."""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime

from msgspec import Struct

from tickwatch.clock import to_datetime, to_instant
from tickwatch.models import HOOK_SUFFIX, Backlog, Job, Options, WorkerInfo
from tickwatch.monitoring.holds import Candidate, FleetState, Hold, decide
from tickwatch.monitoring.queries.tasks import TaskQueries
from tickwatch.repository import ScheduleRepository
from tickwatch.repository.diagnostics import diagnostics_of
from tickwatch.repository.records import LEASE, Lane
from tickwatch.repository.steps import id_runs
from tickwatch.scheduling.rates import parse_rate

# How many overdue tasks are read. In maintenance, the few that should still fire may be behind many that should not.
DUE_SAMPLE, DUE_SAMPLE_IN_MAINTENANCE = 5, 500
# How many of the newest running jobs are searched for those of a dead worker.
RUNNING_SAMPLE = 200

# A rate limit counts as reached for this many seconds more, which gives a worker time to use the room.
RATE_SLACK = 5.0

_DEFAULTS = Options()


class WaitingLane(Struct, frozen=True):
    """The due jobs of one handler in one queue: for how long the first has waited, and what for."""

    handler: str
    queue: str
    waited: float
    hold: Hold


class Overdue(Struct, frozen=True, kw_only=True):
    """The work that is due and has not started, longest overdue first.

    What maintenance or a pause holds is left out, and so are jobs that wait for a concurrency key.
    """

    workers: list[WorkerInfo]
    # Some of the tasks whose ticks should have been dispatched, each with the seconds since.
    tasks: list[tuple[str, float]]
    lanes: list[WaitingLane]
    # For how long a dated job or a retry has been due without any worker having put it in its lane.
    unnoticed: float


class JobQueries:
    def __init__(self, repository: Callable[[], ScheduleRepository], tasks: TaskQueries) -> None:
        self._repository = repository
        self._tasks = tasks

    def find(self, job_id: int) -> Job | None:
        return self._repository().jobs.get(job_id)

    def find_many(self, ids: Sequence[int]) -> dict[int, Job]:
        return self._repository().jobs.get_many(ids) if ids else {}

    def root(self, job: Job) -> Job:
        """Return the topmost job that is still stored of the workflow that a job belongs to, which may be the job."""
        while job.parent_id and (parent := self.find(job.parent_id)):
            job = parent
        return job

    def having_steps(self, ids: Sequence[int]) -> set[int]:
        steps = getattr(self._repository(), "steps", None)
        return steps.having_steps(ids) if steps and ids else set()

    def pending_child(self, job_id: int) -> Job | None:
        steps = self._repository().steps
        runs = [run for step in steps.load({job_id: 0}).get(job_id, []) for run in id_runs(step.children)]
        return next(map(self.find, steps.pick(runs, "pending", None, 1)), None)

    def running(self, limit: int) -> list[Job]:
        """Return the newest running jobs."""
        return self._repository().jobs.page("running", None, limit, None)

    def orphans(self, workers: Iterable[WorkerInfo], now: datetime) -> list[Job]:
        """Return running jobs that none of these workers holds.

        Jobs younger than a lease are left out, since their worker may have joined after `workers` was read.
        """
        live, running = {worker.id for worker in workers}, self.running(RUNNING_SAMPLE)
        return [job for job in running if job.worker not in live and (now - job.run_at).total_seconds() > LEASE]

    def blocking_locks(self) -> int:
        """Count the overlap locks that have made a tick skip, or whose worker is silent."""
        diagnostics = diagnostics_of(self._repository())
        return diagnostics.blocking_locks() if diagnostics else 0

    def backlog(self) -> tuple[datetime, list[Backlog]]:
        """Count the unfinished jobs, and say when the count began. It visits every one of them."""
        repository = self._repository()
        return to_datetime(repository.now()), repository.jobs.backlog()

    def paused_queues(self) -> dict[str, datetime]:
        """Map each paused queue to when it was paused."""
        pauses = self._repository().claims.pauses()
        return {queue: to_datetime(pause.since or 0) for queue, pause in sorted(pauses.items()) if pause.on}

    def fleet_state(self) -> FleetState:
        repository = self._repository()
        due = repository.ticks.due(0)
        return FleetState(due.now, due.maintenance, repository.fleet.workers(), repository.claims.pauses())

    def hold(self, job: Job, fleet: FleetState | None = None) -> Hold | None:
        """Say what a pending job waits for. A job in any other state waits for nothing."""
        if job.state != "pending":
            return None
        # An `on_failure` hook is a handler of its own, with the options of its task.
        task = self._tasks.find(job.task.removesuffix(HOOK_SUFFIX))
        options = task.options if task else _DEFAULTS
        candidate = Candidate(
            handler=job.handler,
            unreached=self._unreached(job.handler, options),
            queue=job.queue,
            options=options,
            run_at=to_instant(job.run_at),
            attempted=job.attempts > 0 or job.error is not None,
            wait=job.wait,
            earlier_job=self._repository().jobs.ahead_in_line(job.id),
            ahead_on_key=self._repository().jobs.ahead_on_key(job.id) if job.concurrency_key else [],
        )
        return decide(candidate, fleet or self.fleet_state())

    def stalled_parents(self, seconds: float) -> list[int]:
        """Return jobs that have been parked this long, and still are although all their children have ended.

        Each call examines some hundreds of parked jobs, and the next goes on after them.
        """
        steps = getattr(self._repository(), "steps", None)
        return steps.stalled(seconds) if steps else []

    def overdue(self) -> Overdue:
        """No read here grows with the number of jobs or with history."""
        repository = self._repository()
        workers, outlook = repository.fleet.workers(), repository.claims.outlook()
        # Asked for tasks, `due` would also read their unfinished jobs, which is slow during a long catch-up.
        due, sample = repository.ticks.due(0), DUE_SAMPLE_IN_MAINTENANCE if outlook.maintenance else DUE_SAMPLE
        soonest = repository.tasks.soonest(sample) if due.next_due_at and due.next_due_at <= due.now else []
        fleet = FleetState(due.now, due.maintenance, workers, repository.claims.pauses() if outlook.lanes else None)
        tasks = [(task.name, late) for task in soonest if (late := fleet.overdue(task.due_at, task.options))]
        return Overdue(
            workers=workers,
            tasks=sorted(tasks, key=lambda each: -each[1]),
            lanes=self._waiting_lanes(outlook.lanes, fleet) if outlook.lanes else [],
            unnoticed=fleet.overdue(outlook.next_run_at, _DEFAULTS),
        )

    def _waiting_lanes(self, lanes: list[Lane], fleet: FleetState) -> list[WaitingLane]:
        waiting, declared = [], self._tasks.handler_options()
        for lane in lanes:
            options = declared.get(lane.handler.removesuffix(HOOK_SUFFIX), _DEFAULTS)
            if waited := fleet.overdue_in(lane.queue, lane.run_at, options):
                first = Candidate(
                    handler=lane.handler,
                    queue=lane.queue,
                    options=options,
                    run_at=lane.run_at,
                    unreached=self._unreached(lane.handler, options),
                )
                waiting.append(WaitingLane(lane.handler, lane.queue, waited, decide(first, fleet)))
        return sorted(waiting, key=lambda each: -each.waited)

    def _unreached(self, handler: str, options: Options) -> frozenset[str]:
        unreached = set()
        if diagnostics := diagnostics_of(self._repository()):
            if options.max_concurrency and diagnostics.running(handler) < options.max_concurrency:
                unreached.add("max_concurrency")
            rate = parse_rate(options.rate_limit) if options.rate_limit else None
            if rate and diagnostics.starts(handler, rate.seconds + RATE_SLACK) < rate.count:
                unreached.add("rate_limit")
        return frozenset(unreached)
