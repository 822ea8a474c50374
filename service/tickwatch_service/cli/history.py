"""What tasks have done: statistics, executions, and the fate of a tick."""

from typing import TYPE_CHECKING, Annotated

import typer

from tickwatch_service.cli.output import (
    State,
    brief,
    duration,
    local,
    megabytes,
    percent,
    relative,
    say,
    show_fields,
    show_json,
    show_table,
)
from tickwatch_service.cli.tasks import TaskLimit, all_tasks, first_tasks
from tickwatch_service.cli.wiring import AsJson, Limit, TaskName, complete_task

if TYPE_CHECKING:
    from tickwatch import TaskStats
    from tickwatch_service.project import Project


def stats(
    project: "Project",
    task: Annotated[
        str | None, typer.Argument(metavar="TASK", help="Default: all.", autocompletion=complete_task)
    ] = None,
    limit: TaskLimit = None,
    as_json: AsJson = False,
) -> None:
    """Show success rates, durations and memory."""
    app = project.app
    if task is not None:
        one = app.tasks.stats(task)
        return show_json(one) if as_json else _show_stats(one)
    if as_json and limit is None:
        return show_json(app.tasks.all_stats())
    rows = [app.tasks.stats(each.name) for each in first_tasks(all_tasks(app), limit, as_json)]
    if as_json or not rows:
        return show_json(rows) if as_json else say("There are no tasks yet.")
    return show_table(
        ("Task", ">Runs", ">Failed", ">Success", ">Median", ">95%", "Last run"),
        [
            (
                *(row.task, row.total_executions, row.failures, percent(row.success_rate)),
                *(duration(row.median_duration), duration(row.p95_duration), relative(row.last_execution)),
            )
            for row in rows
        ],
    )


def history(project: "Project", task: TaskName, limit: Limit = 20, as_json: AsJson = False) -> None:
    """Show a task's latest executions."""
    executions = project.app.tasks.history(task, limit)
    if as_json or not executions:
        return show_json(executions) if as_json else say(f"{task} has not run. `tickwatch why` gives the reason.")
    return show_table(
        ("Status", "Started", ">Took", ">Job", ">Try", "Error"),
        [
            (
                *(State(each.status), local(each.started_at), duration(each.duration)),
                *(str(each.job_id), each.attempt, brief(each.error)),
            )
            for each in executions
        ],
    )


def why(
    project: "Project",
    task: Annotated[
        str | None, typer.Argument(metavar="TASK", help="A task's name or id.", autocompletion=complete_task)
    ] = None,
    job: Annotated[int | None, typer.Option("--job", metavar="ID", help="Explain this job instead.")] = None,
    at: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="The tick at or before this: 08:00, 2h, or '2030-01-31 08:00'."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Say what became of a task's latest tick, or of a job.

    A time with no offset is in the task's time zone.
    """
    from tickwatch.cron import find_zone
    from tickwatch_service.cli.values import read_past_moment

    if job is not None and task is None and at is None:
        explanation = project.app.jobs.explain(job)
    elif job is None and task is not None:
        tasks = project.app.tasks
        moment = None if at is None else read_past_moment(at, "--at", find_zone(tasks.get(task).options.timezone))
        explanation = tasks.explain(task, moment)
    else:
        raise typer.BadParameter("Give either a task, with --at if you like, or --job ID.")
    return show_json(explanation) if as_json else say(explanation.summary)


def _show_stats(stats: "TaskStats") -> None:
    last = stats.last_status and State(f"{stats.last_status} at {local(stats.last_execution)}")
    show_fields(
        {
            "Task": stats.task,
            "Executions": stats.total_executions,
            "Successes": stats.successes,
            "Failures": stats.failures,
            "Expired jobs": stats.expired,
            "Success rate": percent(stats.success_rate),
            "Average duration": duration(stats.average_duration),
            "Median duration": duration(stats.median_duration),
            "95th percentile": duration(stats.p95_duration),
            "Average memory": megabytes(stats.average_memory),
            "Peak memory": megabytes(stats.peak_memory),
            "Last execution": last,
            "Last success": local(stats.last_success),
            "Computed at": local(stats.computed_at),
        }
    )
