"""The commands that run tasks."""

from typing import TYPE_CHECKING, Annotated

import typer

from tickwatch_service.cli.output import counted, say, show_json, to_json
from tickwatch_service.cli.wiring import FAILED, AsJson, complete_task

if TYPE_CHECKING:
    from tickwatch import Job
    from tickwatch_service.project import Project


Reload = Annotated[bool, typer.Option("--reload", help="Restart when the code changes. For development.")]


def serve(project: "Project", reload: Reload = False) -> None:
    """Run tasks, with probes, metrics, API and console."""
    from tickwatch_service import node

    if reload:
        _run_with_reload(project, http=True)
    elif not node.serve(project):
        raise typer.Exit(FAILED)


def worker(project: "Project", reload: Reload = False) -> None:
    """Run tasks, with no HTTP."""
    from tickwatch_service import node

    if reload:
        _run_with_reload(project, http=False)
    elif not node.run_daemon(project, node.new_worker(project)):
        raise typer.Exit(FAILED)


def _run_with_reload(project: "Project", http: bool) -> None:
    from tickwatch_service.reload import run_with_reload

    run_with_reload(project.settings, http)


def run(
    project: "Project",
    tasks: Annotated[
        list[str] | None,
        typer.Option("--task", metavar="TASK", help="Run this task now instead.", autocompletion=complete_task),
    ] = None,
    tick: Annotated[str | None, typer.Option(metavar="TIME", help="Run this past tick of --task again.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Run --task even if disabled. It stays so.")] = False,
    dispatch_only: Annotated[bool, typer.Option("--dispatch-only", help="Make jobs of due ticks; run none.")] = False,
    as_json: AsJson = False,
) -> None:
    """Run what is due, or one task, and exit.

    The exit status is 1 if any attempt failed.
    """
    from tickwatch import ConfigurationError
    from tickwatch.runtime.signals import exit_on_signal
    from tickwatch_service import node
    from tickwatch_service.cli.values import read_tick
    from tickwatch_service.monitoring import alerts_of

    if force and not tasks:
        raise ConfigurationError("--force applies to one task. Name it with --task.")
    if tick is not None and len(tasks or ()) != 1:
        raise ConfigurationError("--tick applies to one task. Name it with --task.")
    if dispatch_only and tasks:
        raise ConfigurationError("--dispatch-only cannot go with --task. To queue a task, use `tickwatch enqueue`.")
    exit_on_signal()
    once, alerts = node.new_worker(project, not dispatch_only), alerts_of(project)
    node.open_database(project)
    if dispatch_only:
        ids = project.app.run_due()
        project.app.events.flush()
        alerts.run_once()
        return show_json({"dispatched": ids}) if as_json else say(f"Queued {counted(len(ids), 'job')}.")
    moment = read_tick(project.app.tasks.get(tasks[0]), tick) if tasks and tick is not None else None
    jobs = once.execute(tasks or None, force=force, tick=moment)
    failures = len(once.failed_tasks)
    if as_json:
        show_json({"executions": once.executed, "failures": failures, "jobs": jobs})
    elif jobs:
        say("\n".join(map(outcome, jobs)))
    else:
        say(f"{counted(once.executed, 'execution')}, {failures:,} failed." if once.executed else "Nothing was due.")
    alerts.run_once()
    if any(job.state != "completed" for job in jobs) if jobs else failures:
        raise typer.Exit(FAILED)
    return None


def outcome(job: "Job") -> str:
    subject = f"Job {job.id} of {job.task}"
    if job.state == "completed":
        return f"{subject} completed." + ("" if job.result is None else f" Result: {to_json(job.result)}")
    if job.finished:
        # No attempt on the count is no proof that it never ran, since a snooze gives its attempt back.
        why = f": {job.error}" if job.error else " while it waited."
        return f"{subject} {'failed' if job.state == 'failed' else 'was cancelled'}{why}"
    if job.error:
        return f"{subject} did not succeed, and waits for a worker to retry it: {job.error}"
    return f"{subject} is still {job.state}."
