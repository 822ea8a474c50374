"""The list of jobs, one job, and retrying or cancelling it."""

from contextlib import suppress

from starlette.responses import Response

from tickwatch.errors import UnknownJobError
from tickwatch.jobs.bulk import VERBS
from tickwatch.models import Job, Page
from tickwatch.monitoring.holds import KeyBusy, NoWorker, Paused
from tickwatch_dashboards.console.visit import STATES, Visit
from tickwatch_dashboards.console.workflows import step_chart

PAGE = 50


def jobs_page(visit: Visit) -> Response:
    state, task, key = visit.job_state(), visit.text("task"), visit.text("key")
    after = visit.text("after")
    jobs: Page[Job] = Page()
    if key is None:
        jobs = visit.app.jobs.list(state, task, limit=PAGE, after=after)
    else:
        with suppress(UnknownJobError):
            job = visit.app.jobs.get(key=key)
            jobs = Page([job] if state in (None, job.state) and task in (None, job.task) else [])
    query = {"state": state, "task": task, "key": key}
    return visit.page("jobs", jobs=jobs, query=query, after=after, states=STATES, verbs=VERBS)


def job_page(visit: Visit) -> Response:
    from tickwatch_health.tracing import trace_id

    app, job = visit.app, visit.app.jobs.get(visit.job_id())
    attempts, hold = app.jobs.executions(job.id), app.queries.jobs.hold(job)
    return visit.page(
        "job",
        job=job,
        attempts=attempts,
        log=app.jobs.log(job.id),
        known=app.queries.tasks.find(job.task) is not None,
        missing_handler=hold.handler if isinstance(hold, NoWorker) else None,
        held_back=app.jobs.explain(job.id).summary if job.wait or isinstance(hold, Paused | KeyBusy) else None,
        parent=app.queries.jobs.find(job.parent_id) if job.parent_id else None,
        chart=step_chart(app.jobs.tree(job.id), job, visit.now),
        orphaned=job.state == "running" and not visit.is_live(job.worker),
        trace_id=trace_id(app, job),
    )


def retry(visit: Visit) -> Response:
    return _after_action(visit, visit.app.jobs.retry(visit.job_id()), "retried")


def cancel(visit: Visit) -> Response:
    job = visit.app.jobs.cancel(visit.job_id())
    unfinished = "stopping" if visit.is_live(job.worker) else "orphaned"
    return _after_action(visit, job, "cancelled" if job.finished else unfinished)


def _after_action(visit: Visit, job: Job, done: str) -> Response:
    if visit.request.query_params.get("back") == "jobs":
        query = {name: visit.request.query_params.get(name) for name in ("state", "task", "key", "after")}
        return visit.redirect("/jobs", **query, done=done)
    return visit.redirect(f"/jobs/{job.id}", done=done)
