"""Read the times and JSON that commands take."""

from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from typing import Any

import msgspec

from tickwatch.clock import to_datetime, to_instant, to_seconds
from tickwatch.cron import find_zone
from tickwatch.errors import InvalidArgumentError
from tickwatch.jobs.typed import read_typed
from tickwatch.models import TaskInfo
from tickwatch.scheduling.schedule import Schedule
from tickwatch.tasks.handlers import Handler


def read_moment(text: str, flag: str, zone: tzinfo | None = None) -> datetime:
    """Read an ISO time. One with no offset is in `zone`, and is refused if there is none."""
    try:
        moment = datetime.fromisoformat(text.strip().upper().replace(" UTC", "Z"))
    except ValueError:
        message = f"{flag} must be a time such as 2030-01-31T08:00Z or '2030-01-31 08:00+01:00'. Got {text!r}."
        raise InvalidArgumentError(message, flag) from None
    moment = moment if moment.tzinfo else moment.replace(tzinfo=zone)
    to_instant(moment, flag)
    return moment


def read_past_moment(text: str, flag: str, zone: tzinfo) -> datetime:
    """Also read `08:00` as the latest such time, and `2h` or `2h ago`."""
    now = datetime.now(UTC)
    with suppress(ValueError):
        if ":" in text:
            clock = time.fromisoformat(text.strip().zfill(5))
            zone = clock.tzinfo or zone
            today = datetime.combine(now.astimezone(zone), clock, zone)
            return today if today <= now else today - timedelta(days=1)
        if text.strip()[-1:].isalpha():
            return now - timedelta(seconds=to_seconds(text.strip().removesuffix("ago"), flag))
    return read_moment(text, flag, zone)


def read_range(text: str, flag: str, zone: tzinfo) -> tuple[datetime, datetime]:
    """Return the first and last instant that a time stands for. A bare date stands for the whole day."""
    moment = read_past_moment(text, flag, zone)
    with suppress(ValueError):
        date.fromisoformat(text.strip())
        return moment, moment + timedelta(days=1, microseconds=-1)
    return moment, moment


def read_tick(task: TaskInfo, text: str) -> datetime:
    """Read the time of a tick. A date will do for a task that has one tick on that day."""
    start, end = read_range(text, "--tick", find_zone(task.options.timezone))
    schedule, first, last = Schedule(task.name, task.options), to_instant(start), to_instant(end)
    if (count := schedule.count(first, last)) > 1:
        raise InvalidArgumentError(f"Task {task.name!r} has {count:,} ticks on {text}. Give a time too.", "--tick")
    return to_datetime(next(schedule.between(first, last), first))


def read_object(text: str, flag: str, *, keep_digits: bool = False) -> dict[str, Any]:
    """With `keep_digits`, the values are checked and then left as JSON text."""
    try:
        values = msgspec.json.decode(text, type=dict[str, Any])
        return msgspec.json.decode(text, type=dict[str, msgspec.Raw]) if keep_digits else values
    except (msgspec.DecodeError, RecursionError, UnicodeError) as error:
        raise InvalidArgumentError(f"""{flag} must be a JSON object, as in '{{"id": 7}}': {error}.""", flag) from None


def read_arguments(pairs: list[str], handler: Handler | None) -> dict[str, Any]:
    texts = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not (name and equals):
            raise InvalidArgumentError(f"Arguments are written as NAME=VALUE. Got {pair!r:.80}.")
        texts[name] = text
    return read_typed(texts, handler.codec if handler else None)
