"""Cancel or retry all the jobs that match."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tickwatch_service.cli.output import counted, say, show_json, show_table
from tickwatch_service.cli.wiring import AsJson, TaskFilter

if TYPE_CHECKING:
    from tickwatch import Scheduler
    from tickwatch.jobs.bulk import Verb
    from tickwatch_service.project import Project


def _command(verb: "Verb", usual: str, other: str, about: str) -> Callable[..., None]:
    """Make the command that takes the jobs in the state `usual`, or in `other` if asked to."""

    def change_all(
        project: "Project",
        state: Annotated[str, typer.Option("--state", metavar="STATE", help=f"{usual} or {other}.")] = usual,
        task: TaskFilter = None,
        yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")] = False,
        dry_run: Annotated[bool, typer.Option("--dry-run", help="Count the jobs and change none.")] = False,
        as_json: AsJson = False,
    ) -> None:
        _change_all(project.app, verb, state.lower(), task, yes, dry_run, as_json)

    change_all.__doc__ = about
    return change_all


cancel_all = _command("cancel", "pending", "running", "Cancel all pending jobs, or stop all running ones.")
retry_all = _command("retry", "failed", "cancelled", "Run all failed or all cancelled jobs again.")


def _change_all(
    app: "Scheduler", verb: "Verb", state: Any, task: str | None, yes: bool, dry_run: bool, as_json: bool
) -> None:
    from tickwatch.errors import InvalidArgumentError
    from tickwatch.jobs.bulk import check_verb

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
