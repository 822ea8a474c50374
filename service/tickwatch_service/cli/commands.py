"""The tree of commands, with the settings that each one takes."""

import inspect
from typing import Annotated, Any

import typer

from tickwatch_service.cli import (
    backfill,
    bulk,
    fleet,
    history,
    jobs,
    queues,
    running,
    scaffold,
    schedules,
    storage,
    tasks,
    workflows,
)
from tickwatch_service.cli.wiring import command, with_flags


def _group(help: str, **options: Any) -> typer.Typer:
    # Plain help needs no Rich, which takes longer to import than all the rest.
    return typer.Typer(
        help=help,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
        **options,
    )


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"tickwatch {version('tickwatch')}")
        raise typer.Exit


def _root(**_: Any) -> None:
    """Accept flags before the command's name. There is nothing to do here: the command reads them from the context."""


cli = _group(
    "Run scheduled and one-off jobs, and find out what became of them.",
    epilog="Each setting is also a TICKWATCH_* variable and a key in tickwatch.toml: --database-url is "
    "TICKWATCH_DATABASE_URL and database_url. Flags that take lists can be repeated.",
)
_Version = Annotated[bool, typer.Option("--version", help="Show the version.", is_eager=True, callback=_print_version)]
_version = inspect.Parameter("version", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=_Version)
cli.callback()(with_flags(_root, [_version], ("app", "log")))

cli.command("serve")(command(running.serve, "http", "worker", "health", "alerts", "app", "log", daemon=True))
cli.command("worker")(command(running.worker, "worker", "health", "alerts", "app", "log", daemon=True))
cli.command("run")(command(running.run, "worker", "alerts", "app", "log"))
cli.command("backfill")(command(backfill.backfill, "app"))
cli.command("list")(command(tasks.list_tasks, "app"))
cli.command("status")(command(fleet.status, "app"))
cli.command("stats")(command(history.stats, "app"))
cli.command("history")(command(history.history, "app"))
cli.command("why")(command(history.why, "app"))
cli.command("health")(command(fleet.health, "health", "app"))
cli.command("cron")(command(schedules.cron))
cli.command("create-task")(command(scaffold.create_task, "app"))
cli.command("enable")(command(tasks.enable, "app"))
cli.command("disable")(command(tasks.disable, "app"))
cli.command("retire")(command(tasks.retire, "app"))
cli.command("maintenance")(command(fleet.maintenance, "app"))
cli.command("enqueue")(command(jobs.enqueue, "app"))
cli.command("clean")(command(storage.clean, "app"))
cli.command("cache-preload")(command(storage.cache_preload, "app"))
cli.command("cache-clear")(command(storage.cache_clear, "app"))
cli.command("migrate")(command(storage.migrate, "app"))

_jobs = _group("List, show, retry and cancel jobs, and send them messages.")
_jobs.command("list")(command(jobs.list_jobs, "app"))
_jobs.command("show")(command(jobs.show, "app"))
_jobs.command("retry")(command(jobs.retry, "app"))
_jobs.command("cancel")(command(jobs.cancel, "app"))
_jobs.command("retry-all")(command(bulk.retry_all, "app"))
_jobs.command("cancel-all")(command(bulk.cancel_all, "app"))
_jobs.command("send")(command(workflows.send, "app"))
cli.add_typer(_jobs, name="jobs")

_queues = _group("List, pause and resume queues.")
_queues.command("list")(command(queues.list_queues, "app"))
_queues.command("pause")(command(queues.pause, "app"))
_queues.command("resume")(command(queues.resume, "app"))
cli.add_typer(_queues, name="queues")

_alerts = _group("Try the alert targets.")
_alerts.command("test")(command(fleet.try_alerts, "alerts", "app"))
cli.add_typer(_alerts, name="alerts")
