"""Cancel the jobs that have not started in time, and count them."""

from collections import Counter
from functools import cached_property

import msgspec
from sqlalchemy import BigInteger, Executable, Text, func, literal, literal_column, select

from tickwatch.clock import SECOND, format_duration
from tickwatch.models import EXPIRED, ErrorInfo
from tickwatch.repository.records import Expired
from tickwatch.store.archive import Entry
from tickwatch.store.closing import Closing
from tickwatch.store.database import Database, Part
from tickwatch.store.dialects.base import param
from tickwatch.store.dialects.tx import Tx
from tickwatch.store.schema import RUNNING, phase


def _reason(expires: int) -> str:
    why = f"It had not started {format_duration(expires / SECOND)} after it was due."
    return msgspec.json.encode(ErrorInfo(EXPIRED, why)).decode()


class Expiry(Part):
    def __init__(self, db: Database, closing: Closing) -> None:
        super().__init__(db)
        self._closing = closing

    def expire(self, tx: Tx, limit: int) -> list[Expired]:
        rows = tx(self._lock_expired, size=limit).all()
        if rows:
            self._closing.close(
                tx, [Entry(row.id, row.token, "cancelled", failure=_reason(row.expires)) for row in rows]
            )
            counts = sorted(Counter(row.task for row in rows).items())
            tx(self._count, rows=[{"task": task, "expired": count} for task, count in counts])
        return [Expired(row.task_id, row.task, row.handler, row.id, row.queue) for row in rows]

    @cached_property
    def _lock_expired(self) -> Executable:
        j = self.t.jobs.c
        jobs = select(j.id, j.token, j.task_id, j.task, j.handler, j.queue, j.expires).where(j.app == self.db.app)
        late = jobs.where(j.expires_at <= self.db.now, j.phase != phase(RUNNING)).order_by(j.expires_at)
        return late.limit(param("size")).with_for_update(skip_locked=True)

    @cached_property
    def _count(self) -> Executable:
        totals = self.t.totals
        none = [
            literal_column("0", BigInteger).label(name)
            for name in ("executions", "successes", "failures", "seconds", "last_at")
        ]
        given = self.dialect.rows(task=Text, expired=BigInteger).c
        rows = select(literal(self.db.app).label("app"), *given, *none, literal("cancelled").label("last_status"))
        return self.dialect.upsert(
            totals, rows, lambda new: {"expired": func.coalesce(totals.c.expired, 0) + new.expired}
        )
