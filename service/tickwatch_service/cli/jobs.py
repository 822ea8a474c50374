"""Enqueue, list, show, retry and cancel jobs."""

from collections.abc import Callable
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tickwatch_service.cli.following import AttemptPrinter
from tickwatch_service.cli.output import (
    State,
    brief,
    local,
    progress_bar,
    relative,
    say,
    show_fields,
    show_json,
    show_table,
    to_json,
)
from tickwatch_service.cli.running import outcome
from tickwatch_service.cli.wiring import FAILED, AsJson, JobId, Limit, TaskFilter, complete_task
from tickwatch_service.cli.workflows import show_tree

if TYPE_CHECKING:
    from tickwatch import Job, Scheduler
    from tickwatch_service.project import Project


def enqueue(
    project: "Project",
    task: Annotated[str, typer.Argument(metavar="TASK", help="A task's name.", autocompletion=complete_task)],
    pairs: Annotated[list[str] | None, typer.Argument(metavar="NAME=VALUE", help="The job's arguments.")] = None,
    args: Annotated[str, typer.Option(metavar="JSON", help="The arguments as one object.", show_default=False)] = "{}",
    run_at: Annotated[str | None, typer.Option(metavar="TIME", help="When, as in 2030-01-31T08:00Z.")] = None,
    delay: Annotated[str | None, typer.Option(metavar="DURATION", help="After how long, as in 15m.")] = None,
    key: Annotated[str | None, typer.Option(metavar="TEXT", help="Store the job only once under this key.")] = None,
    unique: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Join a job with this text that has not started.")
    ] = None,
    debounce: Annotated[
        str | None, typer.Option(metavar="DURATION", help="With unique: start this long after the last request.")
    ] = None,
    concurrency_key: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Take turns with the other jobs that have this text.")
    ] = None,
    expires: Annotated[
        str | None, typer.Option(metavar="DURATION", help="Cancel it if it has not started this long after it is due.")
    ] = None,
    priority: Annotated[int | None, typer.Option(metavar="N", help="Lower runs first.")] = None,
    queue: Annotated[str | None, typer.Option(metavar="NAME", help="Default: the task's queue.")] = None,
    metadata: Annotated[str | None, typer.Option(metavar="JSON", help="An object to keep with the job.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Accept a task that is not known yet.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Wait for the job; exit with 1 unless it completes.")] = False,
    as_json: AsJson = False,
) -> None:
    """Queue a job for a worker to run."""
    from tickwatch_service.cli.values import read_arguments, read_moment, read_object

    app = project.app
    options: dict[str, Any] = {"delay": delay, "key": key, "priority": priority, "queue": queue}
    options |= {"unique": unique, "debounce": debounce, "concurrency_key": concurrency_key, "expires": expires}
    options["run_at"] = None if run_at is None else read_moment(run_at, "--run-at")
    options["metadata"] = None if metadata is None else read_object(metadata, "--metadata")
    arguments = read_object(args, "--args", keep_digits=True)
    handler = app.registry.handlers.get(task)
    if handler is None and not force:
        handler = app.registry.handlers.get(app.tasks.named(task).handler)
    job, is_new = app.jobs.submit(task, arguments | read_arguments(pairs or [], handler), **options)
    app.events.flush()
    news = f"Job {job.id} of {job.task} is due at {local(job.run_at)}."
    if not is_new and key is not None and job.key == key:
        news = f"Job {job.id} has this key already, and is {job.state}."
    elif not is_new:
        news = f"Job {job.id} of {job.task} has this unique text already, and is due at {local(job.run_at)}."
    if not as_json:
        say(news, aside=wait)
    if wait:
        job = app.jobs.wait(job.id)
    if as_json:
        show_json(job)
    elif wait:
        say(outcome(job))
    if wait and job.state != "completed":
        raise typer.Exit(FAILED)


def list_jobs(
    project: "Project",
    state: Annotated[
        str | None, typer.Option("--state", metavar="STATE", help="pending, running, completed, failed or cancelled.")
    ] = None,
    task: TaskFilter = None,
    parent: Annotated[int | None, typer.Option(metavar="ID", help="Only this job's children, failed first.")] = None,
    step: Annotated[int | None, typer.Option(metavar="N", help="With --parent: only this step's.")] = None,
    limit: Limit = 50,
    after: Annotated[str | None, typer.Option(metavar="CURSOR", help="Go on from where a page ended.")] = None,
    as_json: AsJson = False,
) -> None:
    """List jobs: unfinished ones, then the latest to finish."""
    wanted: Any = state and state.lower()
    page = project.app.jobs.list(wanted, task, parent=parent, step=step, limit=limit, after=after)
    if as_json:
        return show_json({"jobs": list(page), "next": page.next})
    if not page:
        return say("No job matches.")
    show_table(
        (">Job", "State", "Task", "Due", ">Tries", "Error"),
        [(str(job.id), _state(job), job.task, _due(job, relative), job.attempts, brief(job.error)) for job in page],
    )
    return say(f"There are more: add --after {page.next}", aside=True) if page.next else None


def show(
    project: "Project",
    job_id: Annotated[int | None, typer.Argument(metavar="ID", help="The job's id.")] = None,
    key: Annotated[str | None, typer.Option(metavar="TEXT", help="Find the job by its key instead.")] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Print its output until it ends; exit with 1 unless it completes.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show a job with its steps, attempts, errors and output."""
    app = project.app
    job = app.jobs.get(job_id, key=key)
    if as_json:
        job = app.jobs.wait(job.id) if follow else job
        executions, log = app.jobs.executions(job.id), app.jobs.log(job.id)
        show_json({"job": job, "executions": executions, "log": log, "steps": app.jobs.steps(job.id)})
    else:
        _show_fields(job, app.jobs.explain(job.id).summary if job.wait else None)
        if not follow:
            _show_steps(app, job.id)
        job = _show_attempts(app, job.id, follow)
        if follow:
            _show_steps(app, job.id)
            say(f"\n{outcome(job)}")
    if follow and job.state != "completed":
        raise typer.Exit(FAILED)


def retry(project: "Project", job_id: JobId, as_json: AsJson = False) -> None:
    """Run a failed or cancelled job again."""
    job = project.app.jobs.retry(job_id)
    return show_json(job) if as_json else say(f"Job {job.id} of {job.task} is queued again.")


def cancel(project: "Project", job_id: JobId, as_json: AsJson = False) -> None:
    """Cancel a pending job, or stop a running one."""
    job = project.app.jobs.cancel(job_id)
    news = "will be stopped by its worker within two seconds" if job.state == "running" else f"is {job.state}"
    if job.state == "running" and all(worker.id != job.worker for worker in project.app.queries.workers()):
        news = "has a worker that is not reporting. A live worker will cancel it once its lease has run out"
    return show_json(job) if as_json else say(f"Job {job.id} of {job.task} {news}.")


def _state(job: "Job") -> State:
    return State("pending (parked)" if job.wait else job.state)


def _due(job: "Job", spell: Callable[[datetime | None], str | None]) -> str | None:
    """A job that waits for its children, or for a message with no timeout, is due at no known time."""
    return spell(job.wait.until if job.wait else job.run_at)


def _show_steps(app: "Scheduler", job_id: int) -> None:
    if rows := app.jobs.tree(job_id):
        say()
        show_tree(rows)


def _show_fields(job: "Job", wait: str | None) -> None:
    fields = {
        "Job": str(job.id),
        "Task": job.task,
        "Parent": job.parent_id and str(job.parent_id),
        "State": _state(job),
        "Wait": wait,
        "Progress": job.progress and progress_bar(job.progress),
        "Arguments": to_json(job.args) if job.args else None,
        "Queue": f"{job.queue}, priority {job.priority}",
        "Key": job.key,
        "Concurrency key": job.concurrency_key,
        "Unique": job.unique,
        "Metadata": to_json(job.metadata) if job.metadata else None,
        "Tick": local(job.tick),
        "Enqueued": local(job.enqueued_at),
        "Due": _due(job, local),
        "Expires": local(job.expires_at),
        "Reason": str(job.error) if job.state == "cancelled" and job.error and not job.attempts else None,
        "Finished": local(job.finished_at),
        "Worker": job.worker,
        "Result": None if job.result is None else to_json(job.result),
    }
    show_fields({name: value for name, value in fields.items() if value is not None})


def _show_attempts(app: "Scheduler", job_id: int, follow: bool) -> "Job":
    """Print the attempts so far or, with `follow`, until the job has finished. Returns the job as last read."""
    follower, printer = app.jobs.follow(job_id, all_attempts=True), AttemptPrinter(with_progress=follow)
    for update in follower if follow else [follower.read()]:
        printer.show(update)
    printer.end_line()
    return update.job
