"""Say what became of a tick, from what was recorded about it or, if nothing was, from the task's state."""

from datetime import UTC, datetime
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from tickwatch.clock import SECOND, Instant, format_duration, optional_datetime, to_datetime, to_instant
from tickwatch.cron import Cron, find_zone
from tickwatch.errors import InvalidCronError
from tickwatch.models import Execution, Job, Skip, Status
from tickwatch.monitoring.holds import Capacity, is_full
from tickwatch.repository import ScheduleRepository
from tickwatch.repository.records import UNREADABLE, TaskRow
from tickwatch.scheduling.plan import ON_TIME
from tickwatch.scheduling.schedule import Schedule

Verdict = Literal[
    "ran",
    "running",
    "waiting",
    "cancelled",
    "overlap",
    "maintenance",
    "disabled",
    "missed",
    "upcoming",
    "retired",
    "error",
    "unscheduled",
    "unknown",
]
WaitingFor = Literal["scheduler", "jitter", "time", "retry", "maintenance", "worker", "earlier_job", "limit", "slot"]

_ENDINGS = {"success": "succeeded", "failed": "failed", "timeout": "timed out"}
# How many of a task's unfinished jobs are searched for the one that is in the way.
_NEIGHBOURS = 100


class Explanation(Struct, frozen=True, kw_only=True):
    """`job_id` is the tick's own job or, for an overlap, the job that was in the way.

    `moved_from` is the local time that the tick stands for, if daylight saving skipped that time.
    """

    task: str
    tick: datetime | None = None
    verdict: Verdict
    summary: str
    job_id: int | None = None
    waiting_for: WaitingFor | None = None
    status: Status | None = None
    worker: str | None = None
    lag: float | None = None
    moved_from: str | None = None
    next_run: datetime | None = None


def explain(repository: ScheduleRepository, task: TaskRow, at: datetime | None) -> Explanation:
    return _Inquiry(repository, task).about(None if at is None else to_instant(at, "at"))


class _Inquiry:
    def __init__(self, repository: ScheduleRepository, task: TaskRow) -> None:
        self._repository = repository
        self._task = task
        state = repository.ticks.due(1)
        self._now = state.now
        self._held = state.maintenance.on and not task.options.run_in_maintenance_mode
        self._held_since = state.maintenance.since or 0
        self._scheduled_since = task.scheduled_since or 0
        self._error = task.error
        self._schedule: Schedule | None = None
        try:
            self._schedule = None if task.options is UNREADABLE else Schedule(task.name, task.options)
        except InvalidCronError as error:
            self._error = str(error)
        self._zone = find_zone(task.options.timezone) if self._schedule else UTC

    def about(self, at: Instant | None) -> Explanation:
        task, schedule, until = self._task, self._schedule, self._now if at is None else at
        if schedule is None:
            if at is not None and at < (task.next_tick or 0) and (past := self._recorded(until, None)):
                return past
            return self._say("error", f"The schedule cannot be used, so no tick fires until it is fixed. {self._error}")
        tick = schedule.previous(until)
        if at is None and not (task.options.cron or task.options.every):
            found = self._unscheduled()
        elif tick is not None and task.next_tick is not None and tick >= task.next_tick:
            found = self._undecided(tick)
        else:
            found = self._recorded(until, tick) or self._unrecorded(at, tick)
        active = task.disabled_at is None and task.retired_at is None
        upcoming = schedule.due_at(schedule.next(self._now - schedule.offset)) if active else None
        found = self._with_clock_change(replace(found, next_run=optional_datetime(upcoming)))
        if at is None and task.disabled_at is not None and found.verdict not in ("disabled", "missed"):
            note = f" The task has been disabled since {self._time(task.disabled_at)}."
            return replace(found, summary=found.summary + note)
        return found

    def _recorded(self, until: Instant, scheduled: Instant | None) -> Explanation | None:
        history, name = self._repository.history, self._task.name
        job = history.job_for_tick(name, until)
        skip = next(iter(history.skips(name, 1, until)), None)
        if job and job.tick and not (skip and skip.first_tick > job.tick):
            tick, found = to_instant(job.tick), self._job(job, self._subject(to_instant(job.tick)))
        elif skip:
            first, last = to_instant(skip.first_tick), to_instant(skip.last_tick)
            tick = last if last <= until else max(first, scheduled or 0)
            found = self._skip(skip, self._subject(tick))
        else:
            return None
        note = ""
        if scheduled is not None and scheduled > max(tick, self._scheduled_since):
            note = f" The history of a later tick, at {self._time(scheduled)}, has been pruned."
        elif scheduled != tick and tick <= self._scheduled_since:
            note = f" The schedule was changed at {self._time(self._scheduled_since)}."
        return replace(found, tick=to_datetime(tick), summary=found.summary + note)

    def _unrecorded(self, at: Instant | None, tick: Instant | None) -> Explanation:
        task = self._task
        if not (task.options.cron or task.options.every):
            return self._unscheduled()
        if tick is not None and tick > self._scheduled_since:
            text = f"There is no record of the tick at {self._time(tick)}: its history has been pruned."
            return self._say("unknown", text, tick)
        if at is None and task.next_tick is not None:
            first = self._undecided(task.next_tick)
            return replace(first, summary=f"No tick is on record yet. {first.summary}")
        if tick is None:
            return self._say("unknown", "The schedule has no tick by then. Check its start_at and end_at.")
        since = self._time(self._scheduled_since)
        return self._say("unknown", f"No tick is on record by then: the task has had this schedule only since {since}.")

    def _unscheduled(self) -> Explanation:
        text = "The task has no schedule, and runs only when asked to."
        latest = next(iter(self._repository.jobs.page(None, self._task.name, 1, None)), None)
        if latest is None:
            return self._say("unscheduled", text)
        found = self._job(latest, "The latest request")
        return replace(found, verdict="unscheduled", summary=f"{text} {found.summary}")

    def _undecided(self, tick: Instant) -> Explanation:
        """Explain a tick that the task's cursor has not passed."""
        task, subject = self._task, self._subject(tick)
        due = tick + task.jitter_offset
        tense = "will not run" if due > self._now else "did not run"
        if task.retired_at is not None and task.retired_at <= max(due, self._now):
            since = self._time(task.retired_at)
            return self._say("retired", f"{subject} {tense}: the code has not defined the task since {since}.", tick)
        if task.disabled_at is not None:
            since = f"the task has been disabled since {self._time(task.disabled_at)}"
            if task.disabled_at <= due:
                return self._say("disabled", f"{subject} {tense}: {since}.", tick)
            return self._say("missed", f"{subject} was missed: no scheduler made a job of it, and {since}.", tick)
        if tick > self._now:
            unless = " Maintenance is on, and will hold it unless it ends first." if self._held else ""
            return self._say("upcoming", f"{subject} is due in {self._span(self._now, due)}.{unless}", tick)
        if self._held and due >= self._held_since:
            then = "skipped" if task.options.misfire == "skip" else "dealt with by the misfire policy when that ends"
            text = f"{subject} fell in maintenance, on since {self._time(self._held_since)}, and will be {then}."
            return self._say("maintenance", text, tick)
        if due > self._now:
            text = f"{subject} is put off by jitter for another {self._span(self._now, due)}."
            return replace(self._say("waiting", text, tick), waiting_for="jitter")
        if self._error:
            return self._say("error", f"{subject} could not be planned. {self._error}", tick)
        late = f"{subject} has been due for {self._span(due, self._now)}"
        if task.next_tick is not None and task.next_tick < tick:
            late += f", behind others since {self._time(task.next_tick)}"
        if not self._repository.fleet.workers():
            text = f"{late}, and no scheduler is running. Start `tickwatch serve` or `tickwatch worker`."
        elif self._held:
            text = f"{late}, and is held until maintenance ends."
            return replace(self._say("waiting", text, tick), waiting_for="maintenance")
        elif self._now - due > ON_TIME:
            text = f"{late}, and no live worker has made a job of it. See `tickwatch health`."
        else:
            text = f"{late}, and is about to become a job."
        return replace(self._say("waiting", text, tick), waiting_for="scheduler")

    def _skip(self, skip: Skip, subject: str) -> Explanation:
        text = {
            "overlap": f"was skipped because job {skip.job_id} was still running, or waiting to",
            "maintenance": "was skipped because it fell in maintenance",
            "disabled": "was skipped because the task was disabled",
            "missed": "was missed: no scheduler was up to make a job of it in time",
        }[skip.reason]
        first, last = self._time(to_instant(skip.first_tick)), self._time(to_instant(skip.last_tick))
        span = f" So were all {skip.count:,} ticks from {first} to {last}." if skip.count > 1 else ""
        blocker = self._repository.jobs.get(skip.job_id) if skip.job_id else None
        still = f" That job {self._running(blocker)}" if blocker and blocker.state == "running" else ""
        return replace(self._say(skip.reason, f"{subject} {text}.{span}{still}"), job_id=skip.job_id)

    def _running(self, job: Job) -> str:
        due = self._span(to_instant(job.run_at), self._now)
        text = f"is running on {job.worker} (attempt {job.attempts}, due {due} ago)."
        if any(worker.id == job.worker for worker in self._repository.fleet.workers()):
            return text
        return f"{text} That worker is not reporting: a live one will recover the job once its lease has run out."

    def _job(self, job: Job, subject: str) -> Explanation:
        attempts = self._repository.history.attempts(job.id)
        made = f"{subject} became job {job.id}, which"
        if job.state == "running":
            return replace(self._say("running", f"{made} {self._running(job)}"), job_id=job.id, worker=job.worker)
        if job.state == "pending":
            cause, text = self._obstacle(job, attempts)
            return replace(self._say("waiting", f"{made} is waiting {text}."), job_id=job.id, waiting_for=cause)
        if not attempts or (job.state == "cancelled" and attempts[-1].status != "cancelled"):
            return replace(self._say("cancelled", f"{made} was cancelled while it waited."), job_id=job.id)
        last, lag = attempts[-1], attempts[0].lag
        text = f"{subject} ran as job {job.id} on {last.worker}, starting {format_duration(lag)} late. "
        text += f"{'It' if last.attempt == 1 else f'Attempt {last.attempt}'} {_ending(last)}."
        found = self._say("cancelled" if job.state == "cancelled" else "ran", text)
        return replace(found, job_id=job.id, status=last.status, worker=last.worker, lag=lag)

    def _obstacle(self, job: Job, attempts: list[Execution]) -> tuple[WaitingFor, str]:
        """Say what a pending job waits for. Of several things, the one named is the first that has to change."""
        task, options, run_at = self._task, self._task.options, to_instant(job.run_at)
        if run_at > self._now:
            when = f"{self._time(run_at)}, in {self._span(self._now, run_at)}"
            if attempts:
                return "retry", f"for a retry at {when}. Attempt {attempts[-1].attempt} {_ending(attempts[-1])}"
            return "time", f"until {when}"
        if self._held:
            return "maintenance", f"for the end of maintenance, on since {self._time(self._held_since)}"
        able = Capacity(self._repository.fleet.workers()).able(task.handler, job.queue)
        if not able:
            return (
                "worker",
                f"for a worker: none that is live has handler {task.handler!r} and takes queue {job.queue!r}",
            )
        if earlier := self._earlier(job):
            return "earlier_job", f"for job {earlier.id} of the same task to finish, since they may not overlap"
        full = all(map(is_full, able))
        if not full and (options.max_concurrency or options.rate_limit):
            limits = {"max_concurrency": options.max_concurrency, "rate_limit": options.rate_limit}
            return "limit", "for room under " + " and ".join(f"{k}={v}" for k, v in limits.items() if v)
        return "slot", "for a free slot: " + ("the workers that can run it are full" if full else "it is in line")

    def _earlier(self, job: Job) -> Job | None:
        if job.tick is None or not self._task.options.without_overlapping:
            return None
        jobs, name = self._repository.jobs, self._task.name
        others = jobs.page("running", name, _NEIGHBOURS, None) or jobs.page("pending", name, _NEIGHBOURS, str(job.id))
        # Jobs that were enqueued with arguments of their own take no part in overlap prevention.
        return next((other for other in others if other.id != job.id and (other.tick or other.args == job.args)), None)

    def _with_clock_change(self, found: Explanation) -> Explanation:
        options, tick = self._task.options, found.tick
        if tick is None or options.cron is None:
            return found
        cron, local = Cron(options.cron, options.timezone), tick.astimezone(self._zone)
        if wall := cron.moved_from(tick):
            note = f" Daylight saving moved it: the clocks in {options.timezone} skipped {wall:%H:%M} that day."
            return replace(found, summary=found.summary + note, moved_from=wall.isoformat())
        again = local.replace(fold=1).astimezone(UTC)
        if again > tick and cron.previous(again) != again:
            note = f" As daylight saving ended, {local:%H:%M} came twice that day, and only the first counts."
            return replace(found, summary=found.summary + note)
        return found

    def _say(self, verdict: Verdict, summary: str, tick: Instant | None = None) -> Explanation:
        return Explanation(task=self._task.name, tick=optional_datetime(tick), verdict=verdict, summary=summary)

    def _subject(self, tick: Instant) -> str:
        return f"The tick at {self._time(tick)}"

    def _time(self, instant: Instant) -> str:
        return f"{to_datetime(instant).astimezone(self._zone):%Y-%m-%d %H:%M:%S %Z}"

    @staticmethod
    def _span(start: Instant, end: Instant) -> str:
        return format_duration((end - start) / SECOND)


def _ending(execution: Execution) -> str:
    how = _ENDINGS.get(execution.status, f"was {execution.status}")
    error = f": {str(execution.error).splitlines()[0][:300].rstrip('.')}" if execution.error else ""
    return f"{how} after {format_duration(execution.duration)}{error}"
