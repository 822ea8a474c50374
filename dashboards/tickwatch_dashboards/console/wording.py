"""How values read on a page."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import msgspec

from tickwatch.clock import format_duration
from tickwatch.errors import InvalidCronError
from tickwatch.execution.describe import storable
from tickwatch.jobs.digits import text_of
from tickwatch.models import Options, Origin
from tickwatch.runtime.redaction import redact
from tickwatch.scheduling.schedule import describe_schedule
from tickwatch_health.wording import counted, utc

NOTHING = "\N{EN DASH}"
# More than this makes a page slow to send and to read. The REST API has the whole value.
LONGEST_TEXT = 100_000

# Each tone has a colour and an icon of its own.
_TONES = {
    "good": ("success", "completed", "healthy"),
    "bad": ("failed", "timeout", "lost", "critical", "broken"),
    "warn": ("warning", "degraded", "missed", "retrying", "stalled"),
    "busy": ("running",),
    "wait": ("pending", "new", "snoozed", "parked", "waiting"),
    "skip": ("overlap", "skipped"),
    "pause": ("disabled", "maintenance"),
}
_TONE_OF = {status: tone for tone, statuses in _TONES.items() for status in statuses}
_PHRASE = re.compile(r"(`[^`]{1,200}`|[0-9]{4}-[0-9]{2}-[0-9]{2} [0-9]{2}:[0-9]{2}:[0-9]{2} UTC)")
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")
_LABELS = {"success": "Succeeded", "timeout": "Timed out", "new": "Not run yet"}


def tone(status: str) -> str:
    return _TONE_OF.get(status, "stop")


def label(status: str) -> str:
    return _LABELS.get(status) or status.replace("_", " ").capitalize()


def relative(moment: datetime, now: datetime) -> str:
    seconds = (moment - now).total_seconds()
    if abs(seconds) < 1:
        return "now"
    amount, unit = format_duration(abs(seconds)).split()
    span = f"{float(amount):.0f} {unit}"
    return f"in {span}" if seconds > 0 else f"{span} ago"


def in_address(moment: datetime) -> str:
    """Write a time so that a link means the same in every zone."""
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def duration(seconds: float | None) -> str:
    return NOTHING if seconds is None else format_duration(seconds) if seconds else "0 s"


def number(value: float) -> str:
    return f"{value:,.0f}"


def percent(rate: float | None) -> str:
    """Round down, so that a task with any failure never reads 100%."""
    return NOTHING if rate is None else f"{math.floor(rate * 1000 + 1e-9) / 10:g}%"


def size(amount: int | None) -> str:
    return NOTHING if amount is None else f"{amount / 1e6:,.0f} MB"


def schedule(options: Options, origin: Origin | None = None) -> str:
    try:
        return describe_schedule(options, origin)
    except InvalidCronError:
        return "Unusable schedule"


def text(value: object) -> str:
    """Prepare what a job or an operator wrote: without secrets or colour codes, and of bounded length."""
    return redact(_COLOUR_CODE.sub("", storable(str(value), LONGEST_TEXT)))


def phrases(sentence: str) -> Iterator[tuple[str, str | datetime]]:
    """Split one of Tickwatch's own sentences into `words`, `code` and `time`, so that a page can set each apart."""
    for index, part in enumerate(_PHRASE.split(text(sentence))):
        if index % 2 == 0:
            yield "words", part
        elif part.startswith("`"):
            yield "code", part.strip("`")
        else:
            yield _moment(part)


def _moment(part: str) -> tuple[str, str | datetime]:
    # A sentence may quote a job's error, in which anything can look like a time.
    with suppress(ValueError):
        return "time", datetime.fromisoformat(part.removesuffix(" UTC")).replace(tzinfo=UTC)
    return "words", part


def json(value: Any, indent: int = 2) -> str:
    return text(msgspec.json.format(text_of(value), indent=indent))


_FUNCTIONS: tuple[Callable[..., Any], ...] = (
    *(tone, label, utc, relative, duration, number),
    *(counted, percent, size, schedule, text, phrases, json),
)
FILTERS = {function.__name__: function for function in _FUNCTIONS}
