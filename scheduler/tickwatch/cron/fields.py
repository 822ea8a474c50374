"""Reading the text of a cron expression.

croniter expands the terms. Each is checked and respelled first, since croniter's dialect differs from cron's and its
errors do not name the field.
"""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from tickwatch.cron.dialects import recognise
from tickwatch.errors import InvalidCronError, did_you_mean

# Several times the length of an expression that lists every value of every field.
MAX_LENGTH = 2_000

ALIASES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
# Spelled out because the calendar module's names follow the locale.
MONTH_NAMES = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
WEEKDAY_NAMES = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")


class Unit(NamedTuple):
    name: str
    position: int  # In croniter's order, which has seconds last.
    low: int
    high: int
    names: tuple[str, ...] = ()
    more_forms: str = ""


SECOND = Unit("second", 5, 0, 59)
MINUTE = Unit("minute", 0, 0, 59)
HOUR = Unit("hour", 1, 0, 23)
DAY = Unit("day-of-month", 2, 1, 31, more_forms=", L, LW, 15W")
MONTH = Unit("month", 3, 1, 12, MONTH_NAMES, ", JAN to DEC")
WEEKDAY = Unit("day-of-week", 4, 0, 7, WEEKDAY_NAMES, ", SUN to SAT, 5L, 1#2")
UNITS = (SECOND, MINUTE, HOUR, DAY, MONTH, WEEKDAY)

_RANGE = re.compile(r"(?:\*|(?P<first>\w+)(?:-(?P<last>\w+))?)(?:/(?P<step>\d+))?", re.ASCII)
_SPECIAL_DAY = re.compile(r"(?P<last>l)|(?:l|(?P<day>\d+))w", re.ASCII)
_SPECIAL_WEEKDAY = re.compile(r"(?P<day>\w+)(?:l|#(?P<nth>[1-5]))", re.ASCII)


class SpecialDay(NamedTuple):
    """A term that picks at most one day of a month, such as `L`, `15W` or `1#2`."""

    expr: str  # As croniter spells it.
    words: str
    shortest_month: int = 0


class Field(NamedTuple):
    values: tuple[int, ...]
    special: tuple[SpecialDay, ...]
    starred: bool  # Cron's rules look only at whether a field begins with a star.


@dataclass(frozen=True, slots=True)
class Fields:
    second: Field
    minute: Field
    hour: Field
    day: Field
    month: Field
    weekday: Field

    @property
    def either_day(self) -> bool:
        """Whether one of the two day fields is enough for a day to match."""
        return not (self.day.starred or self.weekday.starred)

    @property
    def fixed_time(self) -> bool:
        """Whether ticks follow the wall clock, and not elapsed time, when the clocks change."""
        return not (self.minute.starred or self.hour.starred)


def parse(expr: str) -> Fields:
    if len(expr) > MAX_LENGTH:
        raise InvalidCronError(f"A cron expression can have {MAX_LENGTH} characters at most; this has {len(expr)}.")
    try:
        return _fields(expr)
    except InvalidCronError as error:
        raise InvalidCronError(f"Invalid cron expression {expr!r}: {_translation(expr) or error}") from None


def _fields(expr: str) -> Fields:
    return Fields(*map(_field, split(expr), UNITS))


def _translation(expr: str) -> str | None:
    """Return the advice for an expression that is sound in another scheduler's dialect."""
    if (foreign := recognise(expr)) is None:
        return None
    if foreign.expr is None:
        return f"this is {foreign.dialect}. {foreign.advice}"
    try:
        _fields(foreign.expr)
    except InvalidCronError:
        return None
    return f"this is {foreign.dialect}. Here it is {foreign.expr!r}. {foreign.advice}".rstrip()


def split(expr: str) -> list[str]:
    """Return the text of each of the six fields, in lower case."""
    text = expr.strip().lower()
    if text.startswith("@") and text not in ALIASES:
        raise InvalidCronError(f"use five fields or one of {', '.join(ALIASES)}.{did_you_mean(text, ALIASES)}")
    parts = ALIASES.get(text, text).split()
    if len(parts) not in (5, 6):
        raise InvalidCronError(
            f"it needs five fields (minute, hour, day of month, month, day of week), or six with seconds first, "
            f"but has {len(parts)}. For example: '30 8 * * MON-FRI'."
        )
    return parts if len(parts) == 6 else ["0", *parts]


@lru_cache(maxsize=4096)
def _field(text: str, unit: Unit) -> Field:
    if text == "?" and unit in (DAY, WEEKDAY):
        text = "*"
    values: set[int] = set()
    special = []
    for term in dict.fromkeys(text.split(",")):
        if day := _special_day(term, unit):
            special.append(day)
        else:
            values.update(_expand(term, unit))
    return Field(tuple(sorted(values)), tuple(special), starred=text.startswith("*"))


def _special_day(term: str, unit: Unit) -> SpecialDay | None:
    if unit is DAY and (match := _SPECIAL_DAY.fullmatch(term)):
        if match["last"]:
            return SpecialDay("0 0 L * *", "the last day")
        if not match["day"]:
            # croniter moves a W day that the month lacks to the month's end.
            return SpecialDay("0 0 31W * *", "the last weekday")
        day = read_number(match["day"], unit)
        return SpecialDay(f"0 0 {day}W * *", f"the weekday nearest day {day}", shortest_month=day)
    if unit is WEEKDAY and (match := _SPECIAL_WEEKDAY.fullmatch(term)):
        day = read_number(match["day"], unit) % 7
        if not match["nth"]:
            return SpecialDay(f"0 0 * * L{day}", f"the last {WEEKDAY_NAMES[day]}")
        ordinal = ("first", "second", "third", "fourth", "fifth")[int(match["nth"]) - 1]
        return SpecialDay(f"0 0 * * {day}#{match['nth']}", f"the {ordinal} {WEEKDAY_NAMES[day]}")
    return None


def _expand(term: str, unit: Unit) -> list[int]:
    from croniter import croniter

    match = _RANGE.fullmatch(term)
    if not match:
        raise _unreadable(term, unit)
    step = int(match["step"] or 1)
    if step == 0:
        raise InvalidCronError(f"the step in the {unit.name} field is 0. Use 1 or more.")
    top = 6 if unit is WEEKDAY else unit.high
    first = read_number(match["first"], unit) if match["first"] else unit.low
    open_ended = match["step"] or not match["first"]
    last = read_number(match["last"], unit) if match["last"] else top if open_ended else first
    if unit is WEEKDAY:
        first, last = first % 7, 6 if (first, last) == (0, 7) else last % 7
    if first == last:  # croniter would read this range as the whole field.
        return [first]
    fields = ["*"] * 6
    fields[unit.position] = f"{first}-{last}/{step}"
    values = croniter.expand(" ".join(fields))[0][unit.position]
    return list(range(unit.low, top + 1)) if values == ["*"] else [int(value) for value in values]


def read_number(text: str, unit: Unit) -> int:
    """Return the value of a number or a lower-case name."""
    for number, name in enumerate(unit.names, unit.low):
        if len(text) >= 3 and name.lower().startswith(text):
            return number
    if not text.isdigit():
        raise _unreadable(text, unit)
    if not unit.low <= int(text) <= unit.high:
        raise InvalidCronError(f"{text} is out of range in the {unit.name} field. Use {unit.low} to {unit.high}.")
    return int(text)


def _unreadable(term: str, unit: Unit) -> InvalidCronError:
    return InvalidCronError(
        f"cannot read {term!r} in the {unit.name} field. "
        f"Use {unit.low} to {unit.high}{unit.more_forms}, *, a range (1-5), a step (*/2) or a list (1,3)."
    )
