"""Show what a cron expression or a crontab means. Nothing here opens a database."""

import os
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated

import typer

from tickwatch_service.cli.output import relative, say, show_json, show_table
from tickwatch_service.cli.wiring import AsJson

if TYPE_CHECKING:
    from tickwatch.models import Origin
    from tickwatch_service.project import Project


def cron(
    project: "Project",
    expression: Annotated[str, typer.Argument(metavar="EXPR", help="In quotes, as in '0 8 * * 1-5'.")],
    timezone: Annotated[str, typer.Option(metavar="ZONE", help="The schedule's time zone.")] = "UTC",
    count: Annotated[int, typer.Option("--count", "-n", metavar="N", min=1, max=1000, help="How many times.")] = 5,
    after: Annotated[str | None, typer.Option(metavar="TIME", help="Count from this time, not from now.")] = None,
    as_json: AsJson = False,
) -> None:
    """Explain a cron expression and its next times."""
    from tickwatch.cron import Cron, find_zone
    from tickwatch_service.cli.values import read_moment

    schedule, zone = Cron(expression, timezone), find_zone(timezone)
    tick = datetime.now(UTC) if after is None else read_moment(after, "--after", zone)
    ticks = [tick := schedule.next(tick) for _ in range(count)]
    for notice in schedule.notices():
        say(f"Note: {notice}", aside=True)
    if as_json:
        words = schedule.describe()
        return show_json({"expression": expression, "timezone": zone.key, "description": words, "next": ticks})
    say(f"{schedule.describe()} ({zone.key})\n")
    rows = [(f"{tick.astimezone(zone):%a %Y-%m-%d %H:%M:%S %Z}", relative(tick)) for tick in ticks]
    return show_table(("", ""), rows, headed=False)


def has_text(name: str, search: str | None) -> bool:
    """Ignore case, as the database's search does."""
    return (search or "").casefold() in name.casefold()


def origin_cell(origin: "Origin | None", user: str | None = None) -> str:
    if origin is None:
        return ""
    place = f"{os.path.basename(origin.file)}:{origin.line}"
    return " ".join(filter(None, [place, user and f"as {user}", origin.comment and f"# {origin.comment}"]))


def preview_crontabs(project: "Project", group: str | None, search: str | None, as_json: bool) -> None:
    from tickwatch.clock import system_clock
    from tickwatch.scheduling.schedule import describe_schedule
    from tickwatch.tasks.info import describe_task
    from tickwatch_service.crontab.names import numbering_notices

    handlers, now = project.app.registry.handlers, system_clock()
    assert project.crontabs is not None
    for notice in project.crontabs.notices + numbering_notices(project.crontabs.entries):
        say(f"Note: {notice}", aside=True)
    described = [(entry, describe_task(handlers[entry.name].definition(), now)) for entry in project.crontabs.entries]
    lines = [(entry, task) for entry, task in described if group in (None, task.group) and has_text(task.name, search)]
    if as_json:
        return show_json(
            [
                {"name": task.name, "file": str(entry.file), "line": entry.line, "user": entry.user}
                | {"comment": entry.comment, "schedule": entry.schedule}
                | {"reboot": entry.reboot, "next_run": task.next_run, "options": task.options}
                for entry, task in lines
            ]
        )
    if not lines:
        return say("There are no such job lines.")
    return show_table(
        ("Task", "Schedule", "Next run", "From"),
        [
            (
                task.name,
                describe_schedule(task.options, task.origin),
                relative(task.next_run),
                origin_cell(task.origin, entry.user),
            )
            for entry, task in lines
        ],
    )
