"""Pause and resume queues. A queue's row stays after it is resumed, so that its jobs are not taken for overdue."""

from functools import cached_property
from typing import Any

from sqlalchemy import Executable, Text, case, literal, null, select, update

from tickwatch.repository.records import Maintenance
from tickwatch.store.database import Part
from tickwatch.store.dialects.base import param
from tickwatch.store.dialects.tx import Tx


class Pauses(Part):
    def read(self, tx: Tx) -> dict[str, Maintenance]:
        return {queue: Maintenance(since, until) for queue, since, until in tx.rows(self._select)}

    def pause(self, tx: Tx, queue: str) -> None:
        p = self.t.pauses.c
        row = select(literal(self.db.app).label("app"), param("queue", Text).label("queue"), self.db.now.label("since"))

        def merge(new: Any) -> dict[str, Any]:
            return {"since": case((p.until.is_(None), p.since), else_=new.since), "until": null()}

        tx(self.dialect.upsert(self.t.pauses, row, merge), queue=queue)

    def resume(self, tx: Tx, queue: str) -> None:
        p = self.t.pauses.c
        tx(
            update(self.t.pauses)
            .where(p.app == self.db.app, p.queue == queue, p.until.is_(None))
            .values(until=self.db.now)
        )
        self.db.notify(tx)

    @cached_property
    def _select(self) -> Executable:
        p = self.t.pauses.c
        return select(p.queue, p.since, p.until).where(p.app == self.db.app)
