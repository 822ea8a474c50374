"""List, enable, disable and retire tasks."""

from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Annotated

import typer

from tickwatch_service.cli.output import State, local, relative, say, show_json, show_table
from tickwatch_service.cli.wiring import AsJson, TaskName

if TYPE_CHECKING:
    from tickwatch import Scheduler, TaskInfo
    from tickwatch.models import Totals
    from tickwatch_service.project import Project

# The most tasks shown in a table. Laying out more is slow, and nobody reads that many.
TABLE_ROWS = 200
_PAGE = 1_000

TaskLimit = Annotated[
    int | None,
    typer.Option("--limit", "-n", metavar="N", min=1, help=f"The most tasks. Default: {TABLE_ROWS}, or all as JSON."),
]


def list_tasks(
    project: "Project",
    group: Annotated[str | None, typer.Option(metavar="NAME", help="Only this group.")] = None,
    search: Annotated[str | None, typer.Option(metavar="TEXT", help="Only names that contain this.")] = None,
    enabled: Annotated[bool | None, typer.Option("--enabled/--disabled", help="Only tasks in this state.")] = None,
    retired: Annotated[bool, typer.Option("--retired", help="Tasks that the code no longer defines.")] = False,
    limit: TaskLimit = None,
    as_json: AsJson = False,
) -> None:
    """List tasks, with their next and last runs.

    With --crontab or --system-crontab, preview those files instead, and store nothing.
    """
    from tickwatch.scheduling.schedule import describe_schedule
    from tickwatch_service.cli.schedules import has_text, origin_cell, preview_crontabs

    if project.settings.flagged & {"crontab", "system_crontab"}:
        return preview_crontabs(project, group, search, as_json)
    app = project.app
    if retired:
        found = iter([task for task in app.tasks.list(group=group, retired=True) if has_text(task.name, search)])
    else:
        found = all_tasks(app, search, group)
    tasks = first_tasks((task for task in found if enabled in (None, task.enabled)), limit, as_json)
    if as_json:
        return show_json(tasks)
    if not tasks:
        narrowed = group or search or retired or enabled is not None
        return say("No task matches." if narrowed else "There are no tasks yet. Make one with `tickwatch create-task`.")
    totals = app.queries.history.totals([task.name for task in tasks])
    rows = [
        (
            *(task.name, _state(task), task.error or describe_schedule(task.options, task.origin)),
            *(relative(task.next_run), _last_run(totals[task.name]), origin_cell(task.origin)),
        )
        for task in tasks
    ]
    headings = ["Task", "State", "Schedule", "Next run", "Last run"] + ["From"] * any(task.origin for task in tasks)
    return show_table(headings, [row[: len(headings)] for row in rows])


def enable(project: "Project", task: TaskName, as_json: AsJson = False) -> None:
    """Let a task's schedule fire again."""
    info = project.app.tasks.enable(task)
    upcoming = f" Its next run is at {local(info.next_run)}." if info.next_run else ""
    return show_json(info) if as_json else say(f"{info.name} is enabled.{upcoming}")


def disable(project: "Project", task: TaskName, as_json: AsJson = False) -> None:
    """Stop a task's schedule, on every worker."""
    info = project.app.tasks.disable(task)
    return show_json(info) if as_json else say(f"{info.name} is disabled. Jobs that it has made already still run.")


def retire(project: "Project", task: TaskName, as_json: AsJson = False) -> None:
    """End a task that no worker defines any more."""
    info = project.app.tasks.retire(task)
    return show_json(info) if as_json else say(f"{info.name} is retired. It returns if a worker defines it again.")


def all_tasks(app: "Scheduler", search: str | None = None, group: str | None = None) -> Iterator["TaskInfo"]:
    page = app.tasks.page(TABLE_ROWS + 1, search=search, group=group)
    yield from page
    while page.next:
        page = app.tasks.page(_PAGE, page.next, search=search, group=group)
        yield from page


def first_tasks(tasks: Iterator["TaskInfo"], limit: int | None, as_json: bool) -> list["TaskInfo"]:
    first = list(islice(tasks, limit or (None if as_json else TABLE_ROWS)))
    if next(tasks, None):
        say(f"These are the first {len(first):,} tasks. For more, raise --limit.", aside=True)
    return first


def _state(task: "TaskInfo") -> State:
    return State("retired" if task.retired else "error" if task.error else "enabled" if task.enabled else "disabled")


def _last_run(totals: "Totals") -> State:
    if totals.last_status is None:
        return State("never")
    return State(f"{totals.last_status} {relative(totals.last_execution)}")
