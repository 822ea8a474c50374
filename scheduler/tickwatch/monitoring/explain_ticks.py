"""Say what became of a tick, from what was recorded about it or, if nothing was, from the task's state."""

from datetime import UTC, datetime, tzinfo

from msgspec.structs import replace

from tickwatch.clock import SECOND, Instant, optional_datetime, to_datetime, to_instant
from tickwatch.cron import Cron, find_zone
from tickwatch.errors import InvalidCronError
from tickwatch.models import Skip
from tickwatch.monitoring.explain_jobs import JobExplainer
from tickwatch.monitoring.explanation import Explanation, Verdict, local_time, span
from tickwatch.monitoring.queries.jobs import JobQueries
from tickwatch.repository import ScheduleRepository
from tickwatch.repository.records import UNREADABLE, TaskRow
from tickwatch.scheduling.plan import ON_TIME
from tickwatch.scheduling.schedule import Schedule, origin_of

# Whoever asks about a time this soon after a tick means that tick.
SAME_TIME = 60 * SECOND


def explain_tick(
    repository: ScheduleRepository, jobs: JobQueries, task: TaskRow, at: datetime | None, zone: tzinfo | None
) -> Explanation:
    return _TickExplainer(repository, jobs, task, zone).explain(None if at is None else to_instant(at, "at"))


class _TickExplainer:
    def __init__(self, repository: ScheduleRepository, jobs: JobQueries, task: TaskRow, zone: tzinfo | None) -> None:
        self._repository = repository
        self._task = task
        self._fleet = jobs.fleet_state()
        self._now = self._fleet.now
        self._held = self._fleet.maintenance_hold(task.options)
        self._scheduled_since = task.scheduled_since or 0
        self._error = task.error
        self._schedule: Schedule | None = None
        try:
            self._schedule = None if task.options is UNREADABLE else Schedule(task.name, task.options)
        except InvalidCronError as error:
            self._error = str(error)
        self._zone = zone or (find_zone(task.options.timezone) if self._schedule else UTC)
        self._jobs = JobExplainer(repository, jobs, self._fleet, self._zone)

    def explain(self, at: Instant | None) -> Explanation:
        task, schedule, until = self._task, self._schedule, self._now if at is None else at
        if schedule is None:
            if at is not None and at < (task.next_tick or 0) and (past := self._recorded(until, None)):
                return past
            return self._say("error", f"The schedule cannot be used, so no tick fires until it is fixed. {self._error}")
        tick = schedule.previous(until)
        if at is None and not (task.options.cron or task.options.every):
            found = self._unscheduled()
        elif tick is not None and task.next_tick is not None and tick >= task.next_tick and not self._has_job(tick):
            found = self._undecided(tick)
        else:
            found = self._recorded(until, tick) or self._unrecorded(at, tick)
        active = task.disabled_at is None and task.retired_at is None
        upcoming = schedule.due_at(schedule.next(self._now - schedule.offset)) if active else None
        found = self._with_clock_change(replace(found, next_run=optional_datetime(upcoming)))
        if at is not None:
            return self._with_gap(found, at, tick)
        if task.disabled_at is not None and found.verdict not in ("disabled", "missed"):
            note = f" The task has been disabled since {self._time(task.disabled_at)}."
            return replace(found, summary=found.summary + note)
        return found

    def _with_gap(self, found: Explanation, at: Instant, scheduled: Instant | None) -> Explanation:
        """Say first if the time asked about has no tick, since the answer is then about an earlier one."""
        if found.tick is None:
            return found
        nearest = max(to_instant(found.tick), scheduled or 0)
        if at < nearest + SAME_TIME or 0 <= at - nearest - self._task.jitter_offset < SAME_TIME:
            return found
        gap = f"Nothing {'is' if at > self._now else 'was'} scheduled"
        if at < self._scheduled_since:
            gap = "No tick is on record"
        return replace(found, summary=f"{gap} at {self._time(at)}. {found.summary}")

    def _has_job(self, tick: Instant) -> bool:
        job = self._repository.history.job_for_tick(self._task.name, tick)
        return job is not None and job.tick == to_datetime(tick)

    def _recorded(self, until: Instant, scheduled: Instant | None) -> Explanation | None:
        history, name = self._repository.history, self._task.name
        job = history.job_for_tick(name, until)
        skip = next(iter(history.skips(name, 1, until)), None)
        # A backfill may have given jobs to only some of a skip's ticks.
        skipped = skip and max(skip.first_tick, min(skip.last_tick, to_datetime(scheduled or until)))
        if job and job.tick and not (skipped and skipped > job.tick):
            tick, found = to_instant(job.tick), self._jobs.explain(job, self._subject(to_instant(job.tick)))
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
        if origin := origin_of(self._task):
            text = (
                "This is an @reboot line: it runs each time `tickwatch serve` or `tickwatch worker` starts."
                if origin.reboot
                else f"No time matches the line's schedule, {origin.schedule}, so it never runs by itself."
            )
        latest = next(iter(self._repository.jobs.page(None, self._task.name, 1, None)), None)
        if latest is None:
            return self._say("unscheduled", text)
        found = self._jobs.explain(latest, "The latest job" if origin else "The latest request")
        return replace(found, verdict="unscheduled", summary=f"{text} {found.summary}")

    def _undecided(self, tick: Instant) -> Explanation:
        """Explain a tick that no scheduler has yet turned into a job or a skip."""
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
            if self._held and due >= self._held.since:
                return self._say("maintenance", f"{subject} fell in maintenance, and {since}.", tick)
            return self._say("missed", f"{subject} was missed: no scheduler made a job of it, and {since}.", tick)
        if tick > self._now:
            unless = " Maintenance is on, and will hold it unless it ends first." if self._held else ""
            return self._say("upcoming", f"{subject} is due in {span(self._now, due)}.{unless}", tick)
        if self._held and due >= self._held.since:
            then = "skipped" if task.options.misfire == "skip" else "dealt with by the misfire policy when that ends"
            text = f"{subject} fell in maintenance, on since {self._time(self._held.since)}, and will be {then}."
            return self._say("maintenance", text, tick)
        if due > self._now:
            text = f"{subject} is put off by jitter for another {span(self._now, due)}."
            return replace(self._say("waiting", text, tick), waiting_for="jitter")
        if self._error:
            return self._say("error", f"{subject} could not be planned. {self._error}", tick)
        late = f"{subject} has been due for {span(due, self._now)}"
        if task.next_tick is not None and task.next_tick < tick:
            late += f", behind others since {self._time(task.next_tick)}"
        if not self._fleet.workers:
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
            "retired": "was skipped because the task was not defined then",
            "missed": "was missed: no scheduler was up to make a job of it in time",
        }[skip.reason]
        first, last = self._time(to_instant(skip.first_tick)), self._time(to_instant(skip.last_tick))
        others = f" So were all {skip.count:,} ticks from {first} to {last}." if skip.count > 1 else ""
        blocker = self._repository.jobs.get(skip.job_id) if skip.job_id else None
        still = f" That job {self._jobs.running(blocker)}" if blocker and blocker.state == "running" else ""
        return replace(self._say(skip.reason, f"{subject} {text}.{others}{still}"), job_id=skip.job_id)

    def _with_clock_change(self, found: Explanation) -> Explanation:
        options, tick = self._task.options, found.tick
        if tick is None or options.cron is None:
            return found
        cron, local = Cron(options.cron, options.timezone), tick.astimezone(find_zone(options.timezone))
        if wall := cron.moved_from(tick):
            note = f" Daylight saving moved it: the clocks in {options.timezone} skipped {wall:%H:%M} that day."
            return replace(found, summary=found.summary + note, moved_from=wall.isoformat())
        again = local.replace(fold=1).astimezone(UTC)
        if again > tick and cron.previous(again) != again:
            note = f" As daylight saving ended in {options.timezone}, {local:%H:%M} came twice. Only the first counts."
            return replace(found, summary=found.summary + note)
        return found

    def _say(self, verdict: Verdict, summary: str, tick: Instant | None = None) -> Explanation:
        return Explanation(task=self._task.name, tick=optional_datetime(tick), verdict=verdict, summary=summary)

    def _subject(self, tick: Instant) -> str:
        return f"The tick at {self._time(tick)}"

    def _time(self, instant: Instant) -> str:
        return local_time(instant, self._zone)
