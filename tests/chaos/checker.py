"""Judge a run from the jobs' journal, the list of faults and the raw tables. It uses none of Tickwatch's code."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import pairwise

SECOND = 1_000_000
# The longest job, plus time for its outcome to be stored on a busy machine.
AT_RISK = 11.0
QUICK_AT_RISK = 3.0
# The children of each workflow.
PARTS = 5


@dataclass
class Fault:
    kind: str
    # None for a fault of the database, which keeps every node from storing outcomes but excuses no repeat.
    node: str | None
    began: float
    ended: float


@dataclass
class Run:
    task: str
    job: int
    attempt: int
    node: str
    started: float
    ended: float | None = None
    # The tenant of a keyed job, or the document and version of a debounced one.
    about: str = "-"


def read_journal(path):
    runs, open_runs = [], {}
    for line in path.read_text().split("\n")[:-1]:
        word, task, job, attempt, node, pid, about, at = line.split()
        if word == "start":
            runs.append(Run(task, int(job), int(attempt), node, float(at), about=about))
            open_runs[job, pid] = runs[-1]
        else:
            open_runs.pop((job, pid)).ended = float(at)
    return runs


def check(runs, accepted, requests, faults, query):
    """Return the figures of the run, and what went wrong in it."""
    by_job = defaultdict(list)
    steps, runs = [run for run in runs if run.about == "step"], [run for run in runs if run.about != "step"]
    for run in runs:
        by_job[run.job].append(run)
    workflows = [own for own in by_job.values() if own[0].task == "workflow"]
    closed = query("SELECT job_id, job_state, attempts, result FROM tickwatch_history WHERE job_state IS NOT NULL")
    ticks, tick_problems = _ticks(query)
    problems = {
        "lost jobs": _lost(accepted, by_job, closed),
        "outcomes from a stale claim": _stale(closed),
        "ticks without exactly one job or skip": tick_problems,
        "overlaps": _overlaps(runs, lambda run: run.task.startswith("scheduled") and run.task),
        "overlaps on a key": _overlaps(runs, lambda run: run.task.startswith("keyed") and run.about),
        "requests without a later run": _unanswered(requests, runs),
        "miscounted fan-in": _miscounted(workflows, faults, query),
        "saved steps that ran again": _run_again(steps, faults, query),
        "single attempts that started twice": [
            job for job, own in by_job.items() if own[0].task == "only_once" and own[1:]
        ],
        "repeats that no fault explains": [
            own for own in by_job.values() if own[0].task != "workflow" and not _explained(own, faults)
        ],
    }
    figures = {
        "accepted jobs": len(accepted),
        "ticks": ticks,
        "keyed runs": sum(run.task.startswith("keyed") for run in runs),
        "debounced requests": len(requests),
        "debounced runs": sum(run.task == "debounced" for run in runs),
        "workflows": len(workflows),
        "repeated runs": len(runs) - len(by_job) - len(workflows),
        "single attempts that failed": sum(state == "failed" for _, state, _, _ in closed),
        "faults": dict(Counter(fault.kind for fault in faults)),
    }
    return figures, {name: found for name, found in problems.items() if found}


def _lost(accepted, by_job, closed):
    states = {job: state for job, state, _, _ in closed}
    return [
        job
        for job, task in accepted.items()
        # A job with one attempt may fail with its worker, as long as that is on record.
        if not (states.get(job) == "completed" and any(run.ended for run in by_job.get(job, ())))
        and (task, states.get(job)) != ("only_once", "failed")
    ]


def _stale(closed):
    """Each run returns the number of its attempt, and only the job's latest attempt may close it."""
    twice = [job for job, count in Counter(row[0] for row in closed).items() if count > 1]
    return twice + [job for job, state, attempts, result in closed if state == "completed" and result != str(attempts)]


def _ticks(query):
    seen = defaultdict(list)
    jobs = "SELECT task, id, tick FROM tickwatch_jobs UNION SELECT task, job_id, tick FROM tickwatch_history"
    for task, _, tick in query(f"SELECT * FROM ({jobs}) AS jobs WHERE tick IS NOT NULL"):
        seen[task].append(tick)
    problems = []
    for task, first, last, count in query("SELECT task, first_tick, last_tick, count FROM tickwatch_skips"):
        seen[task] += range(first, last + 1, SECOND)
        if count != 1 + (last - first) // SECOND:
            problems.append((task, first))
    for task, cursor in query("SELECT name, next_tick FROM tickwatch_tasks WHERE cron IS NOT NULL"):
        counts = Counter(seen[task])
        expected = Counter(range(min(counts, default=cursor - SECOND), cursor, SECOND))
        problems += [(task, tick) for tick in (counts - expected) + (expected - counts)]
    return sum(map(len, seen.values())), problems


def _overlaps(runs, group_of):
    groups = defaultdict(list)
    for run in sorted(runs, key=lambda run: run.started):
        if group := group_of(run):
            groups[group].append(run)
    return [pair for own in groups.values() for pair in pairwise(own) if (pair[0].ended or 0) > pair[1].started]


def _unanswered(requests, runs):
    """Each request needs a whole run that began after it, with its version of the document or a newer one."""
    whole = defaultdict(list)
    for run in runs:
        if run.task == "debounced" and run.ended:
            doc, version = map(int, run.about.split("/"))
            whole[doc].append((version, run.started))
    return [
        (doc, version)
        for doc, version, asked_at in requests
        if not any(seen >= version and started > asked_at for seen, started in whole[doc])
    ]


def _miscounted(workflows, faults, query):
    """A workflow has its children once, and runs twice: to start them, and when the last has ended."""
    ended, children = {}, defaultdict(list)
    for job, parent, at in query(
        "SELECT job_id, parent_id, finished_at FROM tickwatch_history WHERE job_state = 'completed'"
    ):
        ended[job] = at
        children[parent].append(at)
    return [
        job
        for own in workflows
        if len(children[job := own[0].job]) != PARTS
        or ended.get(job, 0) < max(children[job])
        or not _explained(own, faults, expected=2)
    ]


def _run_again(steps, faults, query):
    """Only a process that was frozen, and so did not know that it had lost its job, may start a step that is saved."""
    saved = dict(query("SELECT job_id, ends_at FROM tickwatch_steps WHERE kind = 'step'"))
    freezes = [fault for fault in faults if fault.kind.startswith("freeze")]
    late = [run for run in steps if run.started * SECOND > saved.get(run.job, 0)]
    return [run for run in late if not any(_hit(run, fault, faults) for fault in freezes)]


def _explained(runs, faults, expected=1):
    extra = len(runs) - expected
    return extra <= 0 or sum(any(_hit(run, fault, faults) for fault in faults) for run in runs) >= extra


def _hit(run, fault, faults):
    """Say whether the run was under way on the faulted node, or its outcome not yet stored."""
    if fault.node != run.node or run.started > fault.ended + QUICK_AT_RISK:
        return False
    stalls = (other for other in faults if other.kind.startswith(("crash", "freeze")) and other is not fault)
    stalled = sum(max(0, min(other.ended + 3, fault.began) - max(other.began, run.started)) for other in stalls)
    return fault.began - run.started - stalled <= (QUICK_AT_RISK if run.task in ("quick", "awaited") else AT_RISK)
