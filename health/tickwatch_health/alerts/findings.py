"""Read the store for trouble with tasks, whichever process recorded it, and for signs that it is over."""

from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple

from tickwatch.clock import SECOND, Instant, format_duration, to_datetime, to_instant
from tickwatch.models import WAITS, Execution, Job, Totals
from tickwatch.monitoring.queries import Queries
from tickwatch.runtime.redaction import redact
from tickwatch_health.alerts.alert import Kind
from tickwatch_health.alerts.durations import FEWEST_SAMPLES, SMALLEST_GAP, is_far, is_unusual
from tickwatch_health.alerts.journal import Entry
from tickwatch_health.wording import counted, utc

# These bound the cost of looking at durations in a busy fleet.
LATEST_RUNS = 500
TASKS_EXAMINED = 25
SAMPLES = 100
# The alert of a task with no schedule is resolved after this long, since the task may never run again.
FORGET_AFTER = 86400 * SECOND
LONGEST_ERROR = 300


class Finding(NamedTuple):
    task: str
    handler: str
    seen: Instant
    job_id: int | None = None
    detail: str = ""
    # The job that failed, if it lies below `job_id` in a workflow.
    child_id: int | None = None


def failures(queries: Queries, since: Instant) -> list[Finding]:
    """A child's failure is its workflow's, so that it and the parents that it brings down share one alert."""
    failed, found = queries.history.failed_tasks(since), []
    jobs = queries.jobs.find_many([each.job_id for each in failed])
    for each in failed:
        if (job := jobs.get(each.job_id)) and (root := queries.jobs.root(job)) is not job:
            found.append(Finding(root.task, root.handler, each.failed_at, root.id, child_id=job.id))
        else:
            found.append(Finding(each.task, each.handler, each.failed_at, each.job_id))
    return found


def missed_ticks(queries: Queries, after: int) -> tuple[int, list[Finding]]:
    mark, missed = queries.history.missed_ticks(after)
    return mark, [
        Finding(
            each.task, each.handler, each.last_tick, detail="a tick" if each.count == 1 else f"{each.count:,} ticks"
        )
        for each in missed
    ]


def unusual_runs(queries: Queries, since: Instant) -> Iterator[Finding]:
    for task, suspect in _suspects(queries, since):
        runs = successes(queries, task)
        run = suspect or next(iter(runs), None)
        earlier = [each.duration for each in runs if each != run]
        if (
            run
            and is_unusual(run.duration, earlier)
            and (run.duration > median(earlier) or not _replayed_steps(queries, run))
        ):
            row = queries.tasks.find(task)
            took, usual = format_duration(run.duration), format_duration(median(earlier))
            detail = f"succeeded in {took}, and usually takes {usual} (job {run.job_id}). Check that it did its work"
            yield Finding(task, row.handler if row else task, to_instant(run.finished_at), run.job_id, detail)


def describe(queries: Queries, kind: Kind, finding: Finding) -> str:
    task = finding.task
    if kind == "missed":
        when = utc(to_datetime(finding.seen))
        causes = "no scheduler was up or could reach the database, or the clock jumped forward"
        return f"{task} missed {finding.detail}, up to {when}, because {causes}."
    if kind == "duration":
        return f"{task} {finding.detail}."
    if child := queries.jobs.find(finding.child_id) if finding.child_id else None:
        return f"In workflow {task} (job {finding.job_id}), child {_failure(child)}"
    job = queries.jobs.find(finding.job_id) if finding.job_id else None
    return _failure(job) if job else f"{task} failed for good (job {finding.job_id})."


def _failure(job: Job) -> str:
    if job.error is None:
        return f"{job.task} failed for good (job {job.id})."
    error = redact(str(job.error)).partition("\n")[0][:LONGEST_ERROR]
    return f"{job.task} failed after {counted(job.attempts, 'attempt')} (job {job.id}): {error}"


def _replayed_steps(queries: Queries, run: Execution) -> bool:
    """Say whether a run had saved steps from an earlier try, and so did only part of its job's work."""
    tries = [each for each in queries.history.attempts(run.job_id) if each.status not in WAITS]
    return len(tries) > 1 and bool(queries.jobs.having_steps([run.job_id]))


def is_over(queries: Queries, entry: Entry, totals: Totals, now: Instant) -> bool:
    """Say whether a task's alert has been answered by a later run, or by the task being taken out of service."""
    task, kind = entry.alert.task or "", entry.alert.kind
    row = queries.tasks.find(task)
    # With no row and no executions, the task was removed. An `on_failure` hook has no row either, but has executions.
    if row is None and not totals.executions:
        return True
    if row and (row.retired or (row.disabled_at and to_instant(row.disabled_at) >= entry.seen)):
        return True
    if not (row and row.has_next_tick) and now - entry.seen > FORGET_AFTER:
        return True
    latest = totals.last_execution if kind == "missed" else totals.last_success
    if latest is None or to_instant(latest) <= entry.seen:
        return False
    if kind != "duration":
        return True
    # A lasting change becomes the usual, once it makes up half of the samples.
    durations = [run.duration for run in successes(queries, task)]
    return not durations or not is_far(durations[0], median(durations))


def successes(queries: Queries, task: str) -> list[Execution]:
    """A workflow's retry does only the steps that were left, so it says nothing of what is usual."""
    runs = [run for run in queries.history.executions(task, SAMPLES) if run.status == "success"]
    partial = queries.jobs.having_steps([run.job_id for run in runs if run.attempt > 1])
    return [run for run in runs if run.job_id not in partial]


def _suspects(queries: Queries, since: Instant) -> Sequence[tuple[str, Execution | None]]:
    """Return the tasks whose history is worth reading, each with its most unusual new run if that is known."""
    latest = queries.history.executions(None, LATEST_RUNS, since)
    if not latest:
        return []
    # Other jobs may fill the whole sample, so then every scheduled task is considered as well.
    scheduled = (
        [row.name for row in queries.tasks.declared() if row.has_next_tick] if len(latest) == LATEST_RUNS else []
    )
    totals = queries.history.totals(list({*scheduled, *(run.task for run in latest)}))
    means = {name: t.total_duration / t.executions for name, t in totals.items() if t.successes > FEWEST_SAMPLES}

    def deviation(run: Execution) -> float:
        return abs(run.duration - means[run.task])

    judged = [run for run in latest if run.status == "success" and run.task in means]
    suspects = {run.task: run for run in sorted(judged, key=deviation) if deviation(run) >= SMALLEST_GAP / 2}
    ranked = sorted(suspects, key=lambda task: -deviation(suspects[task]))[:TASKS_EXAMINED]
    hidden = [
        name
        for name in scheduled
        if name in means and name not in suspects and (at := totals[name].last_success) and to_instant(at) >= since
    ]
    hidden.sort(key=lambda name: -means[name])
    return [(task, suspects.get(task)) for task in (*ranked, *hidden[:TASKS_EXAMINED])]
