"""Task options: the keyword arguments that define a task, and their checks."""

import re
from collections.abc import Mapping
from datetime import datetime, tzinfo
from typing import Any, TypedDict

import msgspec

from tickwatch.clock import Duration, to_instant, to_seconds
from tickwatch.cron import Cron, find_zone
from tickwatch.errors import ConfigurationError, InvalidArgumentError, did_you_mean
from tickwatch.models import Misfire, Options, RetryStrategy
from tickwatch.repository.records import Rate
from tickwatch.runtime.checks import check_name

# The options that a stored task may set for its own jobs. The others that govern running belong to its handler.
JOB_OPTIONS = ("timeout", "max_attempts", "retry_delay", "retry_strategy", "max_retry_delay")
HANDLER_OPTIONS = ("max_concurrency", "rate_limit", "run_in_maintenance_mode")
SCHEDULE_OPTIONS = ("cron", "every", "timezone", "start_at", "end_at")

_DURATIONS = ("every", "timeout", "retry_delay", "max_retry_delay", "jitter")
_PERIODS = {"s": 1, "second": 1, "m": 60, "minute": 60, "h": 3600, "hour": 3600, "d": 86400, "day": 86400}


class TaskOptions(TypedDict, total=False):
    """The keyword arguments that define a task."""

    cron: str | None
    every: Duration | None
    timezone: str | tzinfo
    queue: str
    priority: int
    group: str
    timeout: Duration | None
    max_attempts: int
    retry_delay: Duration
    retry_strategy: RetryStrategy
    max_retry_delay: Duration | None
    without_overlapping: bool
    max_concurrency: int | None
    rate_limit: str | None
    run_in_maintenance_mode: bool
    misfire: Misfire
    jitter: Duration
    start_at: datetime | None
    end_at: datetime | None


def parse_rate(text: str) -> Rate:
    match = re.fullmatch(r"\s*([1-9]\d{0,8})\s*/\s*([1-9]\d{0,5})?\s*([a-z]+)\s*", text.lower())
    if not match or match[3] not in _PERIODS:
        raise ConfigurationError(f"rate_limit must look like '100/m' or '5/10s' (s, m, h or d). Got {text!r}.")
    return Rate(int(match[1]), int(match[2] or 1) * _PERIODS[match[3]])


def build_options(task: str, *layers: Mapping[str, Any]) -> Options:
    """Check and combine option mappings, later ones winning. Values may be text, as a config file gives them."""
    given = {name: value for layer in layers for name, value in layer.items()}
    try:
        return _checked(given)
    except ConfigurationError as error:
        raise type(error)(f"Task {task!r}: {error}") from None
    except InvalidArgumentError as error:
        raise ConfigurationError(f"Task {task!r}: {error}") from None


_FIELDS = {field.name: field.type for field in msgspec.structs.fields(Options)}


def _converted(name: str, value: object) -> object:
    if name not in _FIELDS:
        hint = (
            " Use max_attempts, which counts the first run too." if "retries" in name else did_you_mean(name, _FIELDS)
        )
        raise ConfigurationError(f"there is no option {name!r}.{hint}")
    if isinstance(value, tzinfo):
        value = str(value)
    if name in _DURATIONS and value is not None:
        value = None if str(value).lower() == "none" else to_seconds(value, name)  # type: ignore[arg-type]
    try:
        return msgspec.convert(value, _FIELDS[name], strict=False)
    except msgspec.ValidationError as error:
        choices = getattr(_FIELDS[name], "__args__", ()) if name in ("misfire", "retry_strategy") else ()
        hint = f"Choose from {', '.join(choices)}" if choices else str(error)
        raise ConfigurationError(f"{name} cannot be {value!r}. {hint}.") from None


def _checked(given: Mapping[str, Any]) -> Options:
    values: dict[str, Any] = {name: _converted(name, value) for name, value in given.items()}
    options = Options(**values)
    check_name(options.queue, "queue")
    check_name(options.group, "group")
    if options.cron is not None and options.every is not None:
        raise ConfigurationError("give either cron or every, not both.")
    if options.cron is not None:
        Cron(options.cron, options.timezone)
    elif options.timezone != "UTC":
        find_zone(options.timezone)
    if options.rate_limit is not None:
        parse_rate(options.rate_limit)
    start = options.start_at and to_instant(options.start_at, "start_at")
    end = options.end_at and to_instant(options.end_at, "end_at")
    if start and end and end < start:
        raise ConfigurationError("end_at is before start_at.")
    return options
