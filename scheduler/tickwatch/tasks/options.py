"""Task options: the keyword arguments that define a task, and their checks."""

from collections.abc import Mapping, Sequence
from datetime import datetime, tzinfo
from typing import Any, TypedDict

import msgspec

from tickwatch.clock import Duration, to_instant, to_seconds
from tickwatch.cron import Cron, find_zone
from tickwatch.errors import ConfigurationError, InvalidArgumentError
from tickwatch.models import HOOK_SUFFIX, Misfire, OnOverlap, Options, RetryStrategy
from tickwatch.runtime import celery_names
from tickwatch.runtime.checks import check_name, import_name
from tickwatch.scheduling.rates import parse_rate
from tickwatch.scheduling.rules import DEBOUNCE_NEEDS_UNIQUE, templates_of

# The options that a stored task may set for its own jobs. The others that govern running belong to its handler.
JOB_OPTIONS = (
    "timeout",
    "soft_timeout",
    "retry_jitter",
    "max_attempts",
    "retry_delay",
    "retry_strategy",
    "max_retry_delay",
)
_CLASS_OPTIONS = ("retry_on", "no_retry_on")
HANDLER_OPTIONS = (*_CLASS_OPTIONS, "aliases", "max_concurrency", "rate_limit", "run_in_maintenance_mode")
SCHEDULE_OPTIONS = ("cron", "every", "timezone", "start_at", "end_at")

_DURATIONS = ("every", "debounce", "expires", "timeout", "soft_timeout", "retry_delay", "max_retry_delay", "jitter")

ErrorClasses = type[BaseException] | Sequence[type[BaseException]]


class TaskOptions(TypedDict, total=False):
    """The keyword arguments that define a task."""

    cron: str | None
    every: Duration | None
    timezone: str | tzinfo
    queue: str
    priority: int
    group: str
    timeout: Duration | None
    soft_timeout: Duration | None
    max_attempts: int
    retry_delay: Duration
    retry_strategy: RetryStrategy
    max_retry_delay: Duration | None
    retry_jitter: float
    retry_on: ErrorClasses | None
    no_retry_on: ErrorClasses | None
    without_overlapping: bool
    on_overlap: OnOverlap
    max_concurrency: int | None
    rate_limit: str | None
    concurrency_key: str | None
    key_concurrency: int
    unique: str | None
    debounce: Duration | None
    expires: Duration | None
    run_in_maintenance_mode: bool
    misfire: Misfire
    jitter: Duration
    start_at: datetime | None
    end_at: datetime | None
    aliases: Sequence[str]


def build_options(task: str, *layers: Mapping[str, Any], base: Options | None = None) -> Options:
    """Check and combine option mappings, later ones winning. Values may be text, as a config file gives them."""
    given = {name: value for layer in layers for name, value in layer.items()}
    try:
        options = _checked(given, base or Options())
        # Only the task's own layer counts, since defaults may set on_overlap for the tasks that it applies to.
        if not options.without_overlapping and layers and layers[-1].get("on_overlap", "skip") != "skip":
            raise ConfigurationError("on_overlap has no effect with without_overlapping=False. Remove one of them.")
        if task in options.aliases:
            raise ConfigurationError("aliases lists a task's former names, not its own.")
        return options
    except ConfigurationError as error:
        raise type(error)(f"Task {task!r}: {error}") from None
    except InvalidArgumentError as error:
        raise ConfigurationError(f"Task {task!r}: {error}") from None


_FIELDS = {field.name: field.type for field in msgspec.structs.fields(Options)}


def _converted(name: str, value: object) -> object:
    if name not in _FIELDS:
        hint = celery_names.hint_for("max_retries" if "retries" in name else name, celery_names.TASK_OPTIONS, _FIELDS)
        raise ConfigurationError(f"there is no option {name!r}.{hint}")
    if name in _CLASS_OPTIONS:
        return _class_names(name, value)
    if name == "aliases":
        return _aliases(value)
    if isinstance(value, tzinfo):
        value = str(value)
    if name in _DURATIONS and value is not None:
        value = None if str(value).lower() == "none" else to_seconds(value, name)  # type: ignore[arg-type]
    try:
        return msgspec.convert(value, _FIELDS[name], strict=False)
    except msgspec.ValidationError as error:
        choices = getattr(_FIELDS[name], "__args__", ()) if name in ("misfire", "on_overlap", "retry_strategy") else ()
        hint = f"Choose from {', '.join(choices)}" if choices else str(error)
        raise ConfigurationError(f"{name} cannot be {value!r}. {hint}.") from None


def _aliases(value: object) -> tuple[str, ...]:
    names = value if isinstance(value, list | tuple | set | frozenset) else [value]
    if any(check_name(name, "aliases").endswith(HOOK_SUFFIX) for name in names):
        raise ConfigurationError(f"an alias cannot end in {HOOK_SUFFIX!r}. The hook follows its task.")
    return tuple(sorted(set(map(str, names))))


def _class_names(name: str, value: object) -> tuple[str, ...] | None:
    if value is None:
        return None if name == "retry_on" else ()
    classes = value if isinstance(value, list | tuple | set | frozenset) else [value]
    for each in classes:
        if not (isinstance(each, type) and issubclass(each, BaseException)):
            raise ConfigurationError(
                f"{name} takes exception classes, not {each!r}. A config file, flag or variable cannot give a class, "
                f"so set it in Python, as in @app.task({name}=ConnectionError)."
            )
    return tuple(sorted(map(import_name, classes)))


def _checked(given: Mapping[str, Any], base: Options) -> Options:
    values: dict[str, Any] = {name: _converted(name, value) for name, value in given.items()}
    options = msgspec.structs.replace(base, **values)
    check_name(options.queue, "queue")
    check_name(options.group, "group")
    if options.cron is not None and options.every is not None:
        raise ConfigurationError("give either cron or every, not both.")
    if options.cron is not None:
        Cron(options.cron, options.timezone)
    elif options.timezone != "UTC":
        find_zone(options.timezone)
    if options.soft_timeout and options.timeout and options.soft_timeout >= options.timeout:
        raise ConfigurationError(
            f"soft_timeout ({options.soft_timeout:g} s) must be shorter than timeout ({options.timeout:g} s), "
            "which stops the job. Raise timeout, or lower soft_timeout."
        )
    list(templates_of(options))
    if options.debounce and options.unique is None:
        raise ConfigurationError(DEBOUNCE_NEEDS_UNIQUE)
    if options.rate_limit is not None:
        parse_rate(options.rate_limit)
    start = options.start_at and to_instant(options.start_at, "start_at")
    end = options.end_at and to_instant(options.end_at, "end_at")
    if start and end and end < start:
        raise ConfigurationError("end_at is before start_at.")
    return options
