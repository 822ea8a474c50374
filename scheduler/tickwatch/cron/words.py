"""A schedule in plain words.

cron-descriptor words the time of day. It is given the values that really match, so that `*/45` is not called "every
45 minutes". The days are worded here, because it does not know when cron takes either day field and when both.
"""

from collections.abc import Callable, Sequence
from itertools import groupby

from tickwatch.cron.fields import MONTH_NAMES, WEEKDAY_NAMES, Field, Fields

# More clock times than this are easier to read as a pattern than as a list.
_MOST_TIMES_LISTED = 6


def describe(fields: Fields) -> str:
    times, days = _times(fields), _days(fields)
    if not days and len(fields.hour.values) < 24 and times.startswith("At") and "past" not in times:
        days = "every day"
    months = _runs(fields.month.values, lambda month: MONTH_NAMES[month - 1])
    only_in = f"only in {_join(months)}" if len(fields.month.values) < 12 else ""
    return ", ".join(filter(None, [times, days, only_in]))


def _times(fields: Fields) -> str:
    from cron_descriptor import DescriptionTypeEnum, ExpressionDescriptor, Options  # type: ignore[import-untyped]

    hours, minutes, seconds = fields.hour.values, fields.minute.values, fields.second.values
    if len(hours) * len(minutes) * len(seconds) <= _MOST_TIMES_LISTED:
        endings = [""] if seconds == (0,) else [f":{second:02}" for second in seconds]
        return "At " + _join([f"{h:02}:{m:02}{ending}" for h in hours for m in minutes for ending in endings])
    pattern = f"{'' if seconds == (0,) else _pattern(seconds, 60)} {_pattern(minutes, 60)} * * * *".strip()
    options = Options(use_24hour_time_format=True, locale_code="en_US")
    words: str = ExpressionDescriptor(pattern, options).get_description(DescriptionTypeEnum.TIMEOFDAY)
    words = words[0].upper() + words[1:].removesuffix(", every hour").removesuffix(", every minute")
    if len(hours) == 24:
        return words
    if len(minutes) == len(seconds) == 1 and (step := _even_step(hours, 24)):
        return f"Every {step} hours" if minutes == seconds == (0,) else f"{words}, every {step} hours from 00:00"
    if minutes == seconds == (0,):
        if len(_runs(hours, str)) == 1:
            return f"Every hour from {hours[0]:02}:00 through {hours[-1]:02}:00"
        return "At " + _join([f"{hour:02}:00" for hour in hours])
    return f"{words}, during " + _join([f"{run[0]:02}:00-{run[-1]:02}:59" for run in _consecutive(hours)])


def _pattern(values: Sequence[int], size: int) -> str:
    if step := _even_step(values, size):
        return "*" if step == 1 else f"*/{step}"
    return ",".join(_runs(values, str, "-"))


def _even_step(values: Sequence[int], size: int) -> int | None:
    """Return the step if the values start at 0 and stay evenly spaced when the field wraps round."""
    step, rest = divmod(size, len(values))
    return step if len(values) > 1 and not rest and tuple(values) == tuple(range(0, size, step)) else None


def _days(fields: Fields) -> str:
    every_date, every_weekday = len(fields.day.values) == 31, len(fields.weekday.values) == 7
    if (every_date or every_weekday) if fields.either_day else (every_date and every_weekday):
        return ""
    if every_weekday:
        return f"on {_dates(fields.day)}"
    if every_date:
        return f"on {describe_weekdays(fields.weekday, 'and')}"
    if fields.either_day:
        return f"on {_dates(fields.day)}, and also on {describe_weekdays(fields.weekday, 'and')}"
    return f"on {_dates(fields.day)}, but only if it is {describe_weekdays(fields.weekday, 'or')}"


def _dates(field: Field) -> str:
    parts = _runs(field.values, str)
    if parts:
        parts[0] = f"{'day' if len(field.values) == 1 else 'days'} {parts[0]}"
    return _join([*parts, *(term.words for term in field.special)]) + " of the month"


def describe_weekdays(field: Field, conjunction: str) -> str:
    monday_first = sorted(day or 7 for day in field.values)
    parts = _runs(monday_first, lambda day: WEEKDAY_NAMES[day % 7])
    words = _join([*parts, *(term.words for term in field.special)], conjunction)
    return f"{words} of the month" if field.special else words


def _consecutive(values: Sequence[int]) -> list[list[int]]:
    return [[value for _, value in run] for _, run in groupby(enumerate(values), lambda pair: pair[1] - pair[0])]


def _runs(values: Sequence[int], name: Callable[[int], str], through: str = " through ") -> list[str]:
    parts: list[str] = []
    for run in _consecutive(values):
        parts += [f"{name(run[0])}{through}{name(run[-1])}"] if len(run) > 2 else map(name, run)
    return parts


def _join(parts: Sequence[str], conjunction: str = "and") -> str:
    return f"{', '.join(parts[:-1])} {conjunction} {parts[-1]}" if len(parts) > 1 else parts[0]
