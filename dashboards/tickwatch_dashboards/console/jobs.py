"""The list of jobs, one job, and retrying or cancelling one or many."""

import time
from contextlib import suppress
from typing import cast, get_args

from starlette.responses import Response

from tickwatch.clock import to_instant
from tickwatch.errors import ConflictError, InvalidArgumentError, UnknownJobError
from tickwatch.models import Job, JobState, Page
from tickwatch.monitoring.holds import KeyBusy, NoWorker, Paused
from tickwatch_dashboards.console.visit import Visit

PAGE = 50
# The confirmation counts no further, since a million jobs may match.
COUNTED = 1_000
# One request changes jobs for about this many seconds and then says how to go on, so that no proxy gives up on it.
BULK_SECONDS = 2.0
BULK_BATCH = 25

STATES: tuple[JobState, ...] = get_args(JobState)
_VERBS: dict[JobState, str] = {"pending": "cancel", "running": "cancel", "failed": "retry", "cancelled": "retry"}


def jobs_page(visit: Visit) -> Response:
    state, task, key = cast(JobState | None, visit.choice("state", STATES)), visit.text("task"), visit.text("key")
    after = visit.text("after")
    jobs: Page[Job] = Page()
    if key is None:
        jobs = visit.app.jobs.list(state, task, limit=PAGE, after=after)
    else:
        with suppress(UnknownJobError):
            job = visit.app.jobs.get(key=key)
            jobs = Page([job] if state in (None, job.state) and task in (None, job.task) else [])
    query = {"state": state, "task": task, "key": key}
    return visit.page("jobs", jobs=jobs, query=query, after=after, states=STATES, verbs=_VERBS)


def job_page(visit: Visit) -> Response:
    from tickwatch_health.tracing import trace_id

    app, job = visit.app, visit.app.jobs.get(_id(visit))
    attempts, hold = app.jobs.executions(job.id), app.queries.jobs.hold(job)
    return visit.page(
        "job",
        job=job,
        attempts=attempts,
        log=app.jobs.log(job.id) if job.state == "running" else attempts[-1].log if attempts else None,
        known=app.queries.tasks.find(job.task) is not None,
        missing_handler=hold.handler if isinstance(hold, NoWorker) else None,
        held_back=app.jobs.explain(job.id).summary if isinstance(hold, Paused | KeyBusy) else None,
        orphaned=job.state == "running" and not visit.is_live(job.worker),
        trace_id=trace_id(app, job),
    )


def retry(visit: Visit) -> Response:
    return _after_action(visit, visit.app.jobs.retry(_id(visit)), "retried")


def cancel(visit: Visit) -> Response:
    job = visit.app.jobs.cancel(_id(visit))
    unfinished = "stopping" if visit.is_live(job.worker) else "orphaned"
    return _after_action(visit, job, "cancelled" if job.finished else unfinished)


def confirm_all(visit: Visit) -> Response:
    state, task = _selection(visit)
    jobs = visit.app.jobs.list(state, task, limit=COUNTED)
    return visit.page("bulk", verb=_VERBS[state], state=state, task=task, jobs=jobs, until=to_instant(visit.now))


def change_all(visit: Visit) -> Response:
    """Retry or cancel the jobs that matched when the operator was asked, for as long as one request may take."""
    (state, task), until, after = _selection(visit), visit.number("until"), visit.text("after")
    if until is None:
        raise InvalidArgumentError("This change was not confirmed. Start it from the list of jobs.", "until")
    change = visit.app.jobs.retry if _VERBS[state] == "retry" else visit.app.jobs.cancel
    changed, deadline = visit.number("changed") or 0, time.monotonic() + BULK_SECONDS
    while True:
        jobs = visit.app.jobs.list(state, task, limit=BULK_BATCH, after=after)
        for job in jobs:
            if to_instant(job.finished_at or job.enqueued_at) <= until:
                # A worker or another operator may have got to it first.
                with suppress(ConflictError, UnknownJobError):
                    change(job.id)
                    changed += 1
        if (after := jobs.next) is None or time.monotonic() >= deadline:
            return visit.redirect("/jobs/changed", state=state, task=task, until=until, changed=changed, after=after)


def changed_page(visit: Visit) -> Response:
    state, task = _selection(visit)
    progress = {"until": visit.number("until"), "changed": visit.number("changed") or 0, "after": visit.text("after")}
    return visit.page("bulk_done", verb=_VERBS[state], state=state, task=task, progress=progress)


def _selection(visit: Visit) -> tuple[JobState, str | None]:
    if (state := visit.choice("state", _VERBS)) is None:
        raise InvalidArgumentError(f"Say which jobs to change. Choose a state from {', '.join(_VERBS)}.", "state")
    return cast(JobState, state), visit.text("task")


def _id(visit: Visit) -> int:
    text: str = visit.request.path_params["id"]
    if not (text.isascii() and text.isdigit() and len(text) <= 19):
        raise UnknownJobError(f"A job's id is a whole number, and {text[:40]!r} is not one.")
    return int(text)


def _after_action(visit: Visit, job: Job, done: str) -> Response:
    if visit.request.query_params.get("back") == "jobs":
        query = {name: visit.request.query_params.get(name) for name in ("state", "task", "key", "after")}
        return visit.redirect("/jobs", **query, done=done)
    return visit.redirect(f"/jobs/{job.id}", done=done)
