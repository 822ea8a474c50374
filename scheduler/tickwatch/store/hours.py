"""Keep each task's counts by the hour, from which the timeline draws what is too frequent to read row by row."""

from collections.abc import Sequence
from functools import cached_property
from itertools import starmap
from typing import Any

from sqlalchemy import BigInteger, Insert, Table, Text, case, delete, func, literal, select, tuple_, update

from tickwatch.clock import Instant
from tickwatch.repository.hours import HOUR, TaskHour, minutes_between
from tickwatch.store.chunks import in_chunks
from tickwatch.store.database import Part
from tickwatch.store.dialects.base import Dialect
from tickwatch.store.dialects.tx import Tx

_FIELDS = TaskHour.__struct_fields__
_NUMBERS = _FIELDS[1:]


def adding(table: Table, dialect: Dialect, app: str) -> Insert:
    """Return the statement that merges the parameter `hours`, a list of `TaskHour`, into the table."""
    given, old = dialect.rows("hours", task=Text, **dict.fromkeys(_NUMBERS, BigInteger)).c, table.c

    def merge(new: Any) -> dict[str, Any]:
        return (
            {name: old[name] + new[name] for name in ("executions", "failures")}
            | {name: old[name].bitwise_or(new[name]) for name in _NUMBERS if name.endswith("_minutes")}
            | {name: dialect.greatest(old[name], new[name]) for name in ("skipped_until", "ended_at")}
        )

    return dialect.upsert(table, select(literal(app).label("app"), *given), merge)


def in_statements(hours: Sequence[TaskHour]) -> list[Sequence[TaskHour]]:
    return list(in_chunks(hours, lambda hour: 300 + len(hour.task)))


class SqlHours(Part):
    def add(self, tx: Tx, hours: Sequence[TaskHour]) -> None:
        for some in in_statements(hours):
            tx.rows(self.adding, hours=some)

    def read(self, tx: Tx, tasks: Sequence[str], start: Instant, end: Instant) -> list[TaskHour]:
        rows = select(*(self.t.hours.c[name] for name in _FIELDS)).where(*self._within(start, end))
        return list(starmap(TaskHour, tx(rows, names=list(tasks)).all()))

    def starts(self, tx: Tx, tasks: Sequence[str], start: Instant, end: Instant) -> list[tuple[Instant, int, int]]:
        h = self.t.hours.c
        rows = select(h.hour, h.run_minutes, func.count()).where(*self._within(start, end), h.run_minutes != 0)
        return [tuple(row) for row in tx(rows.group_by(h.hour, h.run_minutes), names=list(tasks)).all()]

    def prune(self, tx: Tx, before: Instant, limit: int) -> int:
        h = self.t.hours.c
        ours = h.app == self.db.app
        old = select(h.task, h.hour).where(ours, h.hour < before, h.ended_at < before, h.skipped_until < before)
        keys = [tuple(row) for row in tx(old.order_by(h.hour).limit(limit).with_for_update(skip_locked=True))]
        if keys:
            span = h.hour.between(keys[0][1], keys[-1][1])
            exact = delete(self.t.hours).where(ours, self.dialect.among_names(h.task), span)
            tx(exact.where(tuple_(h.task, h.hour).in_(keys)), names=list({task for task, _ in keys}))
        return len(keys)

    def rename(self, tx: Tx, old: str, new: str, limit: int) -> bool:
        """Move some of a task's hours to its new name, and say whether there were any."""
        h = self.t.hours.c
        own = (h.app == self.db.app, h.task == old)
        first = select(*(h[name] for name in _NUMBERS)).where(*own).order_by(h.hour).limit(limit)
        if hours := [TaskHour(new, *row) for row in tx(first.with_for_update())]:
            tx(delete(self.t.hours).where(*own, h.hour <= hours[-1].hour))
            self.add(tx, hours)
        return bool(hours)

    def forget_after(self, tx: Tx, tasks: Sequence[str], now: Instant) -> None:
        """Drop what a fast clock recorded as lying in the future."""
        h, hour = self.t.hours.c, now - now % HOUR
        own = (h.app == self.db.app, self.dialect.among_names(h.task))
        tx(delete(self.t.hours).where(*own, h.hour > now), names=list(tasks))
        past = minutes_between(0, now - hour)
        minutes = {name: h[name].bitwise_and(past) for name in _NUMBERS if name.endswith("_minutes")}
        tx(update(self.t.hours).where(*own, h.hour == hour).values(minutes), names=list(tasks))
        ends = {name: case((h[name] > now, now), else_=h[name]) for name in ("skipped_until", "ended_at")}
        ahead = (h.skipped_until > now) | (h.ended_at > now)
        tx(update(self.t.hours).where(*own, ahead).values(ends), names=list(tasks))

    def _within(self, start: Instant, end: Instant) -> list[Any]:
        h = self.t.hours.c
        return [self.dialect.among_names(h.task), h.app == self.db.app, h.hour > start - HOUR, h.hour < end]

    @cached_property
    def adding(self) -> Insert:
        return adding(self.t.hours, self.dialect, self.db.app)
