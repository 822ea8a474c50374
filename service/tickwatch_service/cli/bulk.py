"""Cancel or retry all the jobs that match."""

import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tickwatch_service.cli.output import say, show_json, show_table
from tickwatch_service.cli.wiring import AsJson, complete_task

if TYPE_CHECKING:
    from tickwatch import Scheduler
    from tickwatch.jobs.bulk import Verb
    from tickwatch_service.project import Project

Task = Annotated[
    str | None, typer.Option("--task", metavar="TASK", help="Only this task's.", autocompletion=complete_task)
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Count the jobs and change none.")]


def cancel_all(
    project: "Project",
    state: Annotated[str, typer.Option("--state", metavar="STATE", help="pending or running.")] = "pending",
    task: Task = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Cancel all pending jobs, or stop all running ones."""
    _change_all(project.app, "cancel", state.lower(), task, yes, dry_run, as_json)


def retry_all(
    project: "Project",
    state: Annotated[str, typer.Option("--state", metavar="STATE", help="failed or cancelled.")] = "failed",
    task: Task = None,
    yes: Yes = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Run all failed or all cancelled jobs again."""
    _change_all(project.app, "retry", state.lower(), task, yes, dry_run, as_json)


def _change_all(
    app: "Scheduler", verb: "Verb", state: Any, task: str | None, yes: bool, dry_run: bool, as_json: bool
) -> None:
    from tickwatch.errors import InvalidArgumentError
    from tickwatch.jobs.bulk import check_verb
    from tickwatch_health.wording import counted

    check_verb(verb, state)
    selection, changed = app.jobs.select(state, task), 0
    matched, done = counted(len(selection.ids), f"{state} job"), "Cancelled" if verb == "cancel" else "Retried"
    if selection.ids and not as_json and (dry_run or not yes):
        show_table(("Task", ">Jobs"), [(name, f"{count:,}") for name, count in sorted(selection.tasks.items())])
    if selection.ids and not (dry_run or yes):
        if not sys.stdin.isatty():
            raise InvalidArgumentError(f"Add --yes to {verb} {matched}, since there is no terminal to ask at.")
        typer.confirm(f"{verb.capitalize()} {matched}?", abort=True, err=True)
    try:
        for step in () if dry_run else app.jobs.change_in_steps(verb, selection):
            changed = step.changed
    except BaseException:
        say(f"{done} at least {changed:,} of {matched} before this stopped.", aside=True)
        raise
    app.events.flush()
    if as_json:
        return show_json({"matched": len(selection.ids), "changed": changed})
    return say(f"Would {verb} {matched}." if dry_run else f"{done} {changed:,} of {matched}.")
