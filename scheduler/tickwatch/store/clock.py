"""Keep the app's record of what it has seen of the clock."""

from functools import cached_property
from typing import Any

from msgspec.structs import astuple
from sqlalchemy import Column, Executable, select, update

from tickwatch.clock import Instant
from tickwatch.repository.records import ClockRecord
from tickwatch.scheduling.clock_steps import noted
from tickwatch.store.database import Part
from tickwatch.store.dialects.base import param
from tickwatch.store.dialects.tx import Tx

_COLUMNS = ("clock_seen_at", "gap_from", "gap_until", "behind_since")


class SqlClock(Part):
    @property
    def columns(self) -> list[Column[Any]]:
        """Return the columns of the app's row that make a `ClockRecord`."""
        return [self.t.apps.c[name] for name in _COLUMNS]

    def lock(self, tx: Tx) -> tuple[ClockRecord, Instant]:
        """Lock the app's row, and return its record and the time. Lock tasks first, since every pass needs this row."""
        record = ClockRecord(*tx(self._lock).one())
        return record, self.db.time(tx)

    def note(self, tx: Tx) -> Instant:
        """Lock the app's row, add the time to its record, and return that time."""
        record, now = self.lock(tx)
        self.save(tx, noted(record, now))
        return now

    def save(self, tx: Tx, record: ClockRecord) -> None:
        tx(self._save, **dict(zip(_COLUMNS, astuple(record), strict=True)))

    @cached_property
    def _lock(self) -> Executable:
        return select(*self.columns).where(self.t.apps.c.app == self.db.app).with_for_update()

    @cached_property
    def _save(self) -> Executable:
        own = update(self.t.apps).where(self.t.apps.c.app == self.db.app)
        return own.values({name: param(name) for name in _COLUMNS})
