"""How an expression was read, where its author may well have meant something else."""

import re

from tickwatch.cron.dialects import from_sunday_as_one
from tickwatch.cron.fields import DAY, HOUR, MINUTE, MONTH, SECOND, UNITS, WEEKDAY, Fields, split
from tickwatch.cron.words import describe_weekdays

_SUFFIXES = {SECOND: "s", MINUTE: "m", HOUR: "h", DAY: "d"}
_PERIODS = {SECOND: "minute", MINUTE: "hour", HOUR: "day", DAY: "month", MONTH: "year", WEEKDAY: "week"}


def notices(expr: str, fields: Fields) -> list[str]:
    texts = dict(zip(UNITS, split(expr), strict=True))
    found = []
    for unit, text in texts.items():
        size = 7 if unit is WEEKDAY else unit.high - unit.low + 1
        # A step of exactly the field's size does what it says, except in months, whose lengths differ.
        if (step := re.fullmatch(r"(\*|\d+)/(\d+)", text)) and int(step[2]) > size - (unit is DAY):
            first = unit.low if step[1] == "*" else int(step[1])
            fix = f" For an interval, use every='{int(step[2])}{_SUFFIXES[unit]}'." if unit in _SUFFIXES else ""
            found.append(
                f"{text} in the {unit.name} field is read as {first} alone, "
                f"since a step starts again each {_PERIODS[unit]}.{fix}"
            )
    weekday = texts[WEEKDAY].upper()
    if texts[DAY] == "?" and (theirs := from_sunday_as_one(weekday)) != weekday:
        found.append(
            f"{weekday} in the day-of-week field is read as {describe_weekdays(fields.weekday, 'and')}, as in cron. "
            f"The ? suggests Quartz, where Sunday is 1. If that was meant, write {theirs}."
        )
    return found
