"""Move the cursors of the tasks whose `every` now follows local time. Schema version 1 counted elapsed time."""

from contextlib import suppress
from datetime import datetime

import msgspec
from sqlalchemy import ColumnElement, case, select, update

from tickwatch.clock import SECOND, to_instant
from tickwatch.errors import InvalidCronError
from tickwatch.models import Options
from tickwatch.scheduling.intervals import Interval, LocalDays, interval_of
from tickwatch.store.migrations.steps import Target


class _Stored(msgspec.Struct):
    every: float | None = None
    start_at: datetime | None = None


def move_cursors(target: Target, batch: ColumnElement[bool]) -> None:
    """Give each cursor the local time of the same tick, so that none is lost or repeated."""
    tasks, t = target.tables.tasks, target.tables.tasks.c
    zoned = select(t.id, t.options, t.timezone, t.next_tick).where(batch, t.timezone != "UTC", t.cron.is_(None))
    for task_id, text, zone, cursor in target.connection.execute(zoned.where(t.next_tick.is_not(None))).all():
        # A damaged row is the ticker's to report.
        with suppress(msgspec.DecodeError, InvalidCronError):
            stored = msgspec.json.decode(text, type=_Stored)
            local = interval_of(Options(every=stored.every, start_at=stored.start_at, timezone=zone))
            if not (stored.every and isinstance(local, LocalDays)):
                continue
            elapsed = Interval(to_instant(stored.start_at) if stored.start_at else 0, round(stored.every * SECOND))
            if (tick := local.tick(elapsed.number(cursor))) == cursor:
                continue
            # Earlier ticks are on record under their old times, and must not be looked for under the new ones.
            since = local.tick(elapsed.number(cursor) - 1)
            values = {
                "next_tick": tick,
                "due_at": case((t.due_at.is_not(None), t.jitter_offset + tick)),
                "scheduled_since": case((t.scheduled_since > since, t.scheduled_since), else_=since),
                "revision": t.revision + 1,
            }
            target.connection.execute(update(tasks).where(t.id == task_id).values(values))
