"""Mend the counters that give out ids, which logical replication and some restores leave behind the rows.

A finished job leaves the jobs table, so even the usual recipe, `max(id)` of each table, sets that counter too low.
"""

import logging

from sqlalchemy import Table, func, select, update

from tickwatch.store.dialects.base import Dialect
from tickwatch.store.dialects.tx import Tx
from tickwatch.store.schema import RUNNING, Tables, phase

logger = logging.getLogger("tickwatch")

# Above any instant in microseconds, so that the tokens which are made with it stay in order and below all others.
_BELOW_ALL_TOKENS = 2**52


class Ids:
    def __init__(self, tables: Tables, dialect: Dialect) -> None:
        self._tables = tables
        self._dialect = dialect

    def behind(self, tx: Tx) -> dict[Table, int]:
        """Map each table whose counter would repeat an id to the highest id in use."""
        found = {}
        for table in self._tables.metadata.tables.values():
            if (column := table.autoincrement_column) is not None:
                columns = [column, *([self._tables.history.c.job_id] if table is self._tables.jobs else [])]
                highest = max(tx(select(func.max(each))).scalar() or 0 for each in columns)
                if highest and self._dialect.last_id(tx.connection, table) < highest:
                    found[table] = highest
        return found

    def mend(self, tx: Tx) -> bool:
        with self._dialect.schema_lock(tx.connection):
            behind = self.behind(tx)
            for table, highest in behind.items():
                self._dialect.skip_ids(tx.connection, table, highest)
                logger.warning("The ids of %s had been reset. They now go on after %d.", table.name, highest)
        return bool(behind)

    def separate(self, tx: Tx) -> bool:
        """Make room in history for running jobs that were given the id of a finished one, whose executions stay."""
        j, h = self._tables.jobs.c, self._tables.history.c
        clashing = select(j.id, j.enqueued_at).where(
            j.phase == phase(RUNNING), h.job_id == j.id, h.token == j.token, h.enqueued_at != j.enqueued_at
        )
        jobs = tx(clashing).all()
        for job_id, enqueued_at in jobs:
            older = update(self._tables.history).where(h.job_id == job_id, h.enqueued_at != enqueued_at)
            tx(older.values(token=h.finished_at - _BELOW_ALL_TOKENS, job_state=None))
        if jobs:
            logger.warning("%d jobs have the ids of older ones, whose executions are listed with theirs.", len(jobs))
        return bool(jobs)
