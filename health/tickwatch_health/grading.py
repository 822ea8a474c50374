"""Grade facts. Reasons go out on open routes, so they hold names and numbers, and never an error's text."""

from collections.abc import Callable, Mapping, Sequence

from tickwatch.clock import format_duration
from tickwatch.monitoring.holds import NoWorker
from tickwatch.monitoring.queries.jobs import WaitingLane
from tickwatch_health.facts import Facts, slot_hold
from tickwatch_health.queue_grading import quiet_for
from tickwatch_health.reports import CheckResult, HealthStatus
from tickwatch_health.thresholds import Thresholds
from tickwatch_health.wording import counted

# A live scheduler works off thousands of ticks that fall on the same second well within this time.
BURST = 5.0
# A low success rate has to rise this far above the line to clear, so that one which hovers there does not flap.
RATE_MARGIN = 0.02
NAMES_SHOWN = 3

START_A_WORKER = "Start `tickwatch serve` or `tickwatch worker`."


def passed() -> CheckResult:
    return {"status": "healthy", "reason": None}


def failed(status: HealthStatus, reason: str) -> CheckResult:
    return {"status": status, "reason": reason}


def locks(facts: Facts, limits: Thresholds) -> CheckResult:
    if facts.blocking_locks <= limits.max_locks:
        return passed()
    return failed(
        "degraded",
        f"{counted(facts.blocking_locks, 'overlap lock is', 'overlap locks are')} making ticks skip or held by a "
        f"silent worker, more than {limits.max_locks:,}. Look for stuck jobs with "
        "`tickwatch jobs list --state running`, or raise max_locks if so many are normal.",
    )


def due_tasks(facts: Facts, limits: Thresholds) -> CheckResult:
    burst = facts.workers and facts.tick_delay < BURST
    if facts.overview.due_tasks <= limits.max_due_tasks or facts.overview.maintenance_since or burst:
        return passed()
    advice = "Spread the schedules with jitter, or check the database's load." if facts.workers else START_A_WORKER
    due = counted(facts.overview.due_tasks, "task is", "tasks are")
    return failed("warning", f"{due} due and not yet dispatched, more than {limits.max_due_tasks:,}. {advice}")


def ticks(facts: Facts, limits: Thresholds) -> CheckResult:
    if facts.clock_setback and facts.clock_setback.disbelieved:
        step = format_duration(facts.clock_setback.seconds)
        return failed("degraded", f"The database's clock has gone back by {step}, and ticks wait for it. Set it.")
    allowed = limits.tick_delay if facts.workers else min(limits.tick_delay, limits.no_worker_delay)
    late = [repr(name) for name, delay in facts.late_tasks if delay > allowed]
    if not late and facts.silent_tasks:
        names = _some([repr(name) for name, _ in facts.silent_tasks])
        return failed(
            "degraded",
            f"The schedule of {names} has had a tick that became neither a job nor a skip, and none has been recorded "
            "since. Check the database's clock, and whether anything else writes to Tickwatch's tables.",
        )
    if not late:
        return passed()
    advice = (
        "A worker is live but is not making jobs of them: read its log, and restart it."
        if facts.workers
        else f"No scheduler is running. {START_A_WORKER}"
    )
    return failed("degraded", f"Ticks of {_some(late)} are up to {format_duration(facts.tick_delay)} overdue. {advice}")


def queue(facts: Facts, limits: Thresholds) -> CheckResult:
    stuck, saturated = [], []
    for each in facts.lanes:
        if hold := slot_hold(each):
            quiet = min(each.waited, *(quiet_for(facts, each, worker) for worker in hold.workers))
            if not hold.full and quiet > limits.queue_delay:
                stuck.append(each)
            elif quiet > max(limits.busy_delay, limits.queue_delay):
                saturated.append(each)
    if stuck:
        return failed(
            "degraded",
            f"{_waiting(stuck)}, and workers with room are not taking them. Read their logs, and restart them.",
        )
    if saturated:
        return failed(
            "warning",
            f"{_waiting(saturated)}: every slot is taken, and no job has finished for "
            f"{format_duration(limits.busy_delay)}. Cancel stuck jobs and give them a timeout, or add workers.",
        )
    return passed()


def workers(facts: Facts, limits: Thresholds) -> CheckResult:
    for worker in facts.workers:
        if failure := worker.profile.cannot_start:
            cause = f"Worker {worker.id} cannot start child processes, because {failure.detail}"
            return failed("degraded", f"{cause}. Read that worker's log.")
    anyone = any(worker.profile.slots for worker in facts.workers)
    late = [each for each in facts.lanes if each.waited > limits.no_worker_delay]
    if unserved := [each for each in late if isinstance(each.hold, NoWorker)]:
        advice = (
            "no live worker has that handler and takes that queue. Start one that does, or cancel the jobs."
            if anyone
            else f"no worker is running. {START_A_WORKER}"
        )
        return failed("degraded", f"{_waiting(unserved)}, and {advice}")
    if not anyone and facts.unnoticed > limits.no_worker_delay:
        waited = format_duration(facts.unnoticed)
        return failed("degraded", f"A job has been due for {waited}, and no worker is running. {START_A_WORKER}")
    if facts.workerless_tasks:
        names = _some([repr(name) for name in facts.workerless_tasks])
        return failed("warning", f"No live worker has {names}. Start one that does, or run `tickwatch retire TASK`.")
    return passed()


def leases(facts: Facts, limits: Thresholds) -> CheckResult:
    if facts.overview.expired_leases:
        lost = f"The lease has run out on {counted(facts.overview.expired_leases, 'running job')}"
    elif facts.orphans:
        silent = _some(sorted({str(job.worker) for job in facts.orphans}))
        lost = f"Worker {silent} has stopped reporting and holds {counted(len(facts.orphans), 'running job')}"
    else:
        return passed()
    if facts.workers:
        return failed("warning", f"{lost}, which a live worker will recover. Find out which worker died or froze.")
    return failed("degraded", f"{lost}, and no worker is live to recover them. {START_A_WORKER}")


def schedules(facts: Facts, limits: Thresholds) -> CheckResult:
    if not facts.counts.with_errors:
        return passed()
    return failed(
        "warning",
        f"{counted(facts.counts.with_errors, 'task has', 'tasks have')} a schedule that cannot be used. "
        "`tickwatch list` shows which, and `tickwatch why TASK` the error.",
    )


def workflows(facts: Facts, limits: Thresholds) -> CheckResult:
    if found := facts.deadlock:
        return failed(
            "degraded",
            f"Job {found.waiter.id} of {found.waiter.task!r} waits for job {found.awaited.id} of "
            f"{found.awaited.task!r}, which cannot run because every slot is held by a handler that waits in "
            "`app.jobs.wait` or `result`. Use `task.call(…)` in their place, which frees the slot while it waits.",
        )
    if not facts.stalled_parents:
        return passed()
    jobs = _some([f"job {job.id} of {job.task!r}" for job in facts.stalled_parents])
    advice = (
        "A live worker should resume it: if this lasts, read that worker's log." if facts.workers else START_A_WORKER
    )
    return failed("degraded", f"All children of {jobs} have ended, and the parent has not resumed. {advice}")


def success_rate(facts: Facts, limits: Thresholds, was_low: bool) -> CheckResult:
    rate, least = facts.success_rate, limits.min_success_rate
    if rate is None or facts.failures < limits.min_failures or rate >= least + RATE_MARGIN * was_low or rate == 1:
        return passed()
    return failed(
        "warning",
        f"The success rate is {int(rate * 100)}%: {facts.failures:,} of {facts.failures + facts.successes:,} "
        f"executions failed in the last {format_duration(limits.success_window)}. "
        "`tickwatch stats` shows which tasks fail, and `tickwatch history TASK` why.",
    )


def loops(stalled: Mapping[str, Sequence[str]]) -> CheckResult:
    """Grade the stalled loops of each worker."""
    found = [f"the {loop} loop of worker {worker}" for worker, names in stalled.items() for loop in names]
    if not found:
        return passed()
    return failed("degraded", f"There is no progress in {_some(found)}. Read that worker's log, and restart it.")


FROM_FACTS: dict[str, Callable[[Facts, Thresholds], CheckResult]] = {
    check.__name__: check for check in (locks, due_tasks, ticks, queue, workers, leases, schedules, workflows)
}
BUILT_IN = ("repository", *FROM_FACTS, "success_rate", "loops", "cache")


def _waiting(lanes: Sequence[WaitingLane]) -> str:
    names = [f"{each.handler!r} in queue {each.queue!r}" for each in lanes]
    return f"Jobs of {_some(names)} have waited up to {format_duration(lanes[0].waited)}"


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:NAMES_SHOWN]) + (" and others" if len(names) > NAMES_SHOWN else "")
