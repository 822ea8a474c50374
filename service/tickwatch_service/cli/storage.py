"""The commands that look after the tables and the cache."""

from typing import TYPE_CHECKING, Annotated

import typer

from tickwatch_service.cli.output import counted, say, show_json
from tickwatch_service.cli.wiring import AsJson

if TYPE_CHECKING:
    from tickwatch_service.project import Project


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


def _about_cache(project: "Project") -> str:
    return "" if project.app.cache.driver == "redis" else " Without Redis, each process has a cache of its own."
