"""The commands that concern a whole app: its state, health, maintenance and alerts."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tickwatch_service.cli.output import State, megabytes, relative, say, show_fields, show_json, show_table
from tickwatch_service.cli.wiring import FAILED, AsJson

if TYPE_CHECKING:
    from tickwatch_service.project import Project

# The exit statuses of Nagios-style plugins: 0 is OK, 1 WARNING and 2 CRITICAL.
HEALTH_EXIT = {"healthy": 0, "warning": 1, "degraded": 1, "critical": 2}


def status(project: "Project", as_json: AsJson = False) -> None:
    """Show counts of tasks, and the live workers."""
    app = project.app
    now = app.status()
    if as_json:
        return show_json(now)
    show_fields(
        {
            "App": now.name,
            "Database": app.storage.location,
            "Running": "yes" if now.running else "no: start `tickwatch serve` or `tickwatch worker`",
            "Maintenance": "on" if now.maintenance else "off",
            "Tasks": f"{now.total_tasks:,} in all, {now.enabled_tasks:,} enabled, {now.due_tasks:,} due",
            "Active locks": now.active_locks,
            "Default queue": now.default_queue,
            "Cache": now.cache_driver,
            "Last run": relative(now.last_run) or "never",
            "Memory": f"{megabytes(now.memory)} in this command, {megabytes(now.peak_memory)} at its peak",
        }
    )
    if not now.workers:
        return None
    say()
    return show_table(
        ("Worker", "Queues", ">Busy", ">Async", "Started"),
        [
            (
                *(each.id, ", ".join(each.profile.queues) or "all", f"{each.profile.busy}/{each.profile.slots}"),
                *(f"{each.profile.async_busy}/{each.profile.async_slots}", relative(each.started_at)),
            )
            for each in now.workers
        ],
    )


def health(project: "Project", as_json: AsJson = False) -> None:
    """Grade health, as a monitoring plugin does.

    The exit status is 0 for healthy, 1 for warning or degraded, and 2 for critical.
    """
    from tickwatch_service.monitoring import health_of

    # Raise any mistake in the URL here, because a health report never includes an error's text.
    project.app.storage.prepare()
    report = health_of(project).check()
    if as_json:
        show_json(report)
    else:
        first, *others = report["reasons"] or ["All checks pass."]
        say("\n".join([f"{report['status'].upper()}: {first}", *others]))
    raise typer.Exit(HEALTH_EXIT[report["status"]])


def maintenance(
    project: "Project", switch: Annotated[Literal["on", "off"], typer.Argument(metavar="on|off", case_sensitive=False)]
) -> None:
    """Pause or resume the whole fleet."""
    project.app.maintenance(switch == "on")
    say("Maintenance is on: only tasks that opt in fire or start." if switch == "on" else "Maintenance is off.")


def try_alerts(project: "Project", as_json: AsJson = False) -> None:
    """Send a test alert to every target.

    The exit status is 1 if any of them did not take it.
    """
    from tickwatch import ConfigurationError
    from tickwatch_service.monitoring import alerts_of

    results = alerts_of(project).test()
    if not results:
        raise ConfigurationError("There are no alert targets. Give one with --alert-url or TICKWATCH_ALERT_URLS.")
    if as_json:
        show_json([{"target": target, "error": error} for target, error in results])
    else:
        rows = [(State("failed" if error else "sent"), target, error) for target, error in results]
        show_table(("Result", "Target", "Error"), rows)
    if any(error for _, error in results):
        raise typer.Exit(FAILED)
