"""The commands that concern a whole app: its state, health, maintenance, storage and alerts."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tickwatch_service.cli.output import State, counted, megabytes, relative, say, show_fields, show_json, show_table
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


def clean(
    project: "Project",
    days: Annotated[
        float | None, typer.Option(metavar="N", min=0, max=36_500, help="Keep this many days. Default: keep_days.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only count.")] = False,
    as_json: AsJson = False,
) -> None:
    """Delete old executions, finished jobs and skips."""
    from rich.console import Console
    from rich.progress import Progress

    from tickwatch import InvalidArgumentError
    from tickwatch.worker.configuration import WorkerConfiguration

    app = project.app
    kept: float = (project.settings.keep_days or WorkerConfiguration.keep_days) if days is None else days
    if not 0 <= kept <= 36_500:
        raise InvalidArgumentError(f"The days to keep must be from 0 to 36,500. Got {kept}.", "days")
    count = app.queries.history.count_older(kept * 86400)
    if not dry_run:
        console = Console(stderr=True)
        with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
            bar = progress.add_task("Deleting", total=count)
            count = app.clean_history(kept, lambda deleted: progress.advance(bar, deleted))
    if as_json:
        return show_json({"records": count, "days": kept, "deleted": not dry_run})
    return say(f"{'Would delete' if dry_run else 'Deleted'} {counted(count, 'record')} older than {kept:g} d.")


def cache_preload(project: "Project") -> None:
    """Fill the cache with tasks and statistics."""
    say(f"Loaded {counted(project.app.preload_cache(), 'task')} into the cache.{_about_cache(project)}")


def cache_clear(project: "Project") -> None:
    """Empty this app's cache, and no other keys."""
    project.app.clear_cache()
    say(f"Cleared the cache.{_about_cache(project)}")


def migrate(project: "Project") -> None:
    """Create or upgrade the tables."""
    storage = project.app.storage
    migration = storage.migrate()
    done = {
        "created": " Created its tables.",
        "upgraded": f" Upgraded it from version {migration.previous}.",
        "nothing": " There was nothing to do.",
        "unknown": "",
    }
    say(f"{storage.location} is at schema version {migration.version}.{done[migration.change]}")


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


def _about_cache(project: "Project") -> str:
    return "" if project.app.cache.driver == "redis" else " Without Redis, each process has a cache of its own."
