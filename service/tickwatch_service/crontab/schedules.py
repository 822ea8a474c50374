"""A crontab's schedule as an expression for `Cron`, which reads a few things unlike Debian's cron."""

import re
import zlib
from functools import lru_cache
from typing import NamedTuple

from tickwatch.cron import Cron
from tickwatch.cron.fields import DAY, UNITS, WEEKDAY, Unit, read_number
from tickwatch.cron.schedule import NeverFiresError
from tickwatch.errors import ConfigurationError

_RANGE = re.compile(r"(\w+)-(\w+)(?:/0*[1-9]\d*)?")
_RANDOM = re.compile(r"(\w*)~(\w*)(?:/(0*[1-9]\d*))?")
_NOT_DEBIANS = re.compile(r"(?:^|[ ,])(?:\?|lw?|\d+[lw]|[a-z]{3}l|\w+/\d+|[a-z]{4,})(?![^ ,])")


class Reading(NamedTuple):
    cron: str | None  # None for @reboot, and for a schedule that never fires.
    notices: tuple[str, ...] = ()


@lru_cache(16_384)
def read_schedule(schedule: str, zone: str, seed: str = "") -> Reading:
    """`seed` decides the value that each `~` takes."""
    if schedule.startswith("@"):
        return Reading(None if schedule.lower() == "@reboot" else _checked(schedule, zone).expr)
    notices: list[str] = []
    written = dict(zip(UNITS[1:], schedule.split(), strict=True))
    fields = {unit: _field(text, unit, seed, notices) for unit, text in written.items()}
    empty = {unit for unit, text in fields.items() if not text}
    expr = " ".join(text or "*" for text in fields.values())
    # Unless one of them begins with a star, either day field is enough for a day to match.
    either_day = not (written[DAY].startswith("*") or written[WEEKDAY].startswith("*"))
    try:
        cron = _checked(expr, zone)
    except NeverFiresError:
        return Reading(None, (*notices, "No date has this schedule, so the line never runs by itself."))
    if empty and not (either_day and empty in ({DAY}, {WEEKDAY})):
        return Reading(None, (*notices, "So the line never runs by itself."))
    if "#" in schedule:
        notices.append(f"This is read as: {cron.describe()}. Debian's cron ignores the # and runs it every week.")
    elif _NOT_DEBIANS.search(schedule.lower()):
        notices.append(f"Debian's cron would refuse this schedule. It is read as: {cron.describe()}.")
    return Reading(expr, (*notices, *cron.notices()))


def _checked(expr: str, zone: str) -> Cron:
    try:
        return Cron(expr, zone)
    except ConfigurationError as error:
        # When fields are missing, the five words run on into the command, which may hold a secret.
        raise type(error)(str(error).replace(f" {expr!r}:", ":", 1)) from None


def _field(text: str, unit: Unit, seed: str, notices: list[str]) -> str:
    """Return the field with each `~` replaced by its value, and without the ranges that match nothing."""
    terms: list[str] = []
    for term in text.split(","):
        if match := _RANDOM.fullmatch(term.lower()):
            terms.append(_picked(match, unit, seed))
        elif _runs_backwards(term.lower(), unit):
            notices.append(
                f"{term} in the {unit.name} field runs backwards, so it matches nothing, as in Debian's cron. "
                f"To go round, write two ranges, such as {_example(unit)}."
            )
        elif term.startswith("*") and not terms and not text.startswith("*"):
            terms.append(f"{unit.low}-{unit.high}{term[1:]}")  # A star that comes to be first would change the rules.
        else:
            terms.append(term)
    return ",".join(terms)


def _runs_backwards(term: str, unit: Unit) -> bool:
    if not (match := _RANGE.fullmatch(term)):
        return False
    try:
        return read_number(match[1], unit) > read_number(match[2], unit)
    except ConfigurationError:
        return False  # Cron reports it.


def _example(unit: Unit) -> str:
    return "5-7,1-2" if unit is WEEKDAY else f"{unit.high - 1}-{unit.high},{unit.low}-{unit.low + 2}"


def _picked(match: re.Match[str], unit: Unit, seed: str) -> str:
    first = read_number(match[1], unit) if match[1] else unit.low
    last = read_number(match[2], unit) if match[2] else unit.high
    if first > last:
        raise ConfigurationError(f"{match[0]} in the {unit.name} field runs backwards. Put the lower value first.")
    choices = min(last - first + 1, int(match[3] or unit.high + 1))
    value = first + zlib.crc32(f"{seed} {unit.name}".encode()) % choices
    return f"{value}-{last}/{match[3]}" if match[3] else str(value)
