"""Every setting, defined once. Its flag, its TICKWATCH_* variable and its key in the config file all come from here.

The command line imports this to print its help, so it imports nothing heavy.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

Section = Literal["app", "log", "worker", "http", "health", "alerts"]
Kind = Literal["value", "duration", "switch", "list", "paths", "table"]


@dataclass(frozen=True)
class Setting:
    section: Section
    metavar: str
    help: str
    kind: Kind = "value"
    # Set where the flag differs from the setting's name, as with --alert-url, which adds one item to alert_urls.
    flags: tuple[str, ...] = ()


def _setting(default: Any, section: Section, metavar: str, help: str, kind: Kind = "value", *flags: str) -> Any:
    metadata = {"setting": Setting(section, metavar, help, kind, flags)}
    return field(default_factory=lambda: default.copy() if isinstance(default, dict) else default, metadata=metadata)


@dataclass(frozen=True, kw_only=True, repr=False)
class Settings:
    """A setting that is None was not given, and the app, the worker or the store applies its own default."""

    config: str | None = _setting(None, "app", "FILE", "The config file. Default: the nearest one.")
    app: str | None = _setting(None, "app", "MODULE[:ATTR]", "The app's module or file.", "value", "--app", "-A")
    name: str | None = _setting(None, "app", "NAME", "The app's name, unless its code gives one.")
    database_url: str | None = _setting(None, "app", "URL", "The database. Default: tickwatch.db, on SQLite.")
    redis_url: str | None = _setting(None, "app", "URL", "Redis, for the shared cache.")
    table_prefix: str | None = _setting(None, "app", "TEXT", "What table names begin with. Default: tickwatch_")
    registered_tasks: tuple[str, ...] = _setting(
        (), "app", "MODULE:CLASS", "A ScheduledTask class to register.", "list", "--registered-task"
    )
    defaults: Mapping[str, Any] = _setting({}, "app", "OPTION=VALUE", "A default task option.", "table", "--default")
    crontab: tuple[str, ...] = _setting((), "app", "FILE", "A user's crontab.", "paths")
    system_crontab: tuple[str, ...] = _setting((), "app", "PATH", "A crontab with users, or a folder of them.", "paths")
    crontab_env: tuple[str, ...] = _setting((), "app", "NAME", "A variable to pass to crontab lines, or *.", "list")

    log_level: str = _setting("info", "log", "LEVEL", "debug, info (the default), warning or error.")
    log_format: str = _setting("text", "log", "FORMAT", "text (the default) or json.")

    queue: tuple[str, ...] = _setting((), "worker", "NAME", "Take jobs only from these queues.", "list")
    concurrency: int | None = _setting(None, "worker", "N", "The most `def` jobs at once. Default: 16")
    async_concurrency: int | None = _setting(None, "worker", "N", "The most `async def` jobs at once. Default: 500")
    grace: float | None = _setting(None, "worker", "DURATION", "Time for jobs to end on stop. Default: 25s", "duration")
    limit: int | None = _setting(None, "worker", "N", "Stop after this many executions.")
    time_limit: float | None = _setting(None, "worker", "DURATION", "Stop after this long.", "duration")
    failure_limit: int | None = _setting(None, "worker", "N", "Stop, with exit status 1, after this many failures.")
    max_memory_growth: int | None = _setting(None, "worker", "MB", "Replace a child that grew so much. Default: 512")
    keep_days: float | None = _setting(None, "worker", "DAYS", "How long history is kept. Default: 30")

    host: str = _setting("127.0.0.1", "http", "ADDRESS", "The address to listen on. Default: 127.0.0.1")
    port: int = _setting(8425, "http", "PORT", "The port to listen on. Default: 8425")
    token: str | None = _setting(None, "http", "TEXT", "The token for the API and console. Default: one that it keeps.")
    root_path: str = _setting("", "http", "PATH", "The prefix that a proxy in front strips from paths.")
    no_worker: bool = _setting(False, "http", "", "Make jobs of ticks and serve HTTP, but run no jobs.", "switch")

    thresholds: Mapping[str, Any] = _setting({}, "health", "NAME=VALUE", "A health threshold.", "table", "--threshold")

    alert_urls: tuple[str, ...] = _setting((), "alerts", "URL", "Where alerts go.", "list", "--alert-url")
    alert_secret: str | None = _setting(None, "alerts", "TEXT", "The key that signs webhook alerts.")
    heartbeat_url: str | None = _setting(None, "alerts", "URL", "Pinged for as long as all is well.")

    # The config file's [tasks.NAME] tables.
    tasks: dict[str, dict[str, Any]] = field(default_factory=dict)
    # The names of the settings that a flag gave.
    flagged: frozenset[str] = frozenset()
    # The folder that holds the default database and generated tasks: the config file's, or the working directory.
    folder: Path = field(default_factory=Path)


SETTINGS: dict[str, Setting] = {each.name: each.metadata["setting"] for each in fields(Settings) if each.metadata}


def flags_of(name: str) -> tuple[str, ...]:
    return SETTINGS[name].flags or ("--" + name.replace("_", "-"),)
