"""Recognise the expressions of other schedulers, in order to say how each is spelled here."""

import re
from typing import NamedTuple

_HASHED = re.compile(r"\bH\b(?:\((?P<first>\d+)-(?P<last>\d+)\))?(?P<step>/\d+)?", re.IGNORECASE)
_RATE = re.compile(r"rate\(\s*(\d+)\s+([mhd])(?:inute|our|ay)s?\s*\)", re.IGNORECASE)
_WRAPPED = re.compile(r"cron\((.*)\)", re.IGNORECASE)
_YEARS = re.compile(r"\*(?:/\d+)?|\d{4}[\d,/-]*")
# The first value of the minute, hour, day, month and weekday fields.
_FIRST_VALUES = "00110"


class Foreign(NamedTuple):
    dialect: str
    expr: str | None  # The same schedule in our spelling, if it is one for `cron`.
    advice: str


def recognise(expr: str) -> Foreign | None:
    """Say whose syntax a refused expression looks like."""
    text = expr.strip()
    if rate := _RATE.fullmatch(text):
        return Foreign("AWS's syntax for an interval", None, f"Use every='{rate[1]}{rate[2].lower()}'.")
    wrapped = _WRAPPED.fullmatch(text)
    parts = (wrapped[1] if wrapped else text).split()
    if len(parts) == 5 and _HASHED.search(text):
        fields = " ".join(map(_without_hash, parts, _FIRST_VALUES))
        return Foreign("Jenkins's syntax, in which H picks a value", fields, "To spread tasks out, add jitter.")
    if len(parts) not in (6, 7) or not _YEARS.fullmatch(parts[-1]):
        return None
    *rest, weekday, year = parts
    if len(parts) == 7:
        dialect = "Quartz's syntax, which ends with a year"
        rest = rest[1:] if rest[0] == "0" else rest
    elif wrapped or "?" in (parts[2], weekday) or not year.startswith("*"):
        dialect = "AWS's syntax, which ends with a year"
    else:
        return None
    ours = from_sunday_as_one(weekday)
    advice = ["There Sunday is 1, and here it is 0."] * (ours != weekday)
    advice += ["To keep to certain years, add start_at and end_at."] * (year != "*")
    return Foreign(dialect, " ".join([*rest, ours]).replace("?", "*"), " ".join(advice))


def from_sunday_as_one(weekdays: str) -> str:
    """Respell with names a day-of-week field in which 1 is Sunday, as it is for Quartz and AWS."""
    names = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
    if weekdays.upper() == "L":
        return "SAT"
    return re.sub(r"(?<![/#\d])[1-7](?!\d)", lambda day: names[int(day[0]) - 1], weekdays)


def _without_hash(field: str, lowest: str) -> str:
    def fixed(term: re.Match[str]) -> str:
        if not term["step"]:
            return term["first"] or lowest
        return (f"{term['first']}-{term['last']}" if term["first"] else "*") + term["step"]

    return _HASHED.sub(fixed, field)
