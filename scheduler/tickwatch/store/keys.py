"""Give each key to one job."""

from collections.abc import Mapping
from functools import cached_property

from sqlalchemy import BigInteger, ColumnElement, Executable, Insert, Select, Text, delete, literal, select

from tickwatch.store.database import Part, Tx
from tickwatch.store.dialects.base import param


class Keys(Part):
    def holder(self, tx: Tx, key: str | None) -> int | None:
        return tx(self._select_holder, key=key).scalar()

    def take(self, tx: Tx, key: str, job_id: int) -> int:
        """Give the key to this job, or take the job back and return the one that has it."""
        jobs = self.t.jobs
        while not tx(self._insert_key, key=key, job=job_id).rowcount:
            # The holder may have been pruned between the two statements.
            if (owner := tx(self._select_holder.with_for_update(read=True), key=key).scalar()) is not None:
                tx(delete(jobs).where(jobs.c.id == job_id))
                return int(owner)
        return job_id

    def take_each(self, tx: Tx, wanted: Mapping[int, str]) -> dict[int, int]:
        """Like `take` for many jobs. Maps each that was taken back to the job that has its key."""
        # In one order everywhere, so that two groups cannot each wait for a key that the other took.
        rows = [{"key": key, "job": job_id} for job_id, key in sorted(wanted.items(), key=lambda pair: pair[1])]
        if not rows or tx(self._insert_keys, rows=rows).rowcount == len(rows):
            return {}
        keys = self.t.keys.c
        holders = select(keys.job_id).where(keys.app == self.db.app, self.dialect.among_names(keys.key))
        taken = set(tx(holders, names=list(set(wanted.values()))).scalars())
        return {
            job_id: owner
            for job_id, key in wanted.items()
            if job_id not in taken and (owner := self.take(tx, key, job_id)) != job_id
        }

    def giving(self, key: ColumnElement[str], job: ColumnElement[int]) -> Insert:
        """Return the statement that gives keys to jobs, and passes over those that are taken."""
        rows = select(literal(self.db.app).label("app"), key.label("key"), job.label("job_id"))
        return self.dialect.upsert(self.t.keys, rows)

    @cached_property
    def _select_holder(self) -> Select[int]:
        keys = self.t.keys.c
        return select(keys.job_id).where(keys.app == self.db.app, keys.key == param("key", Text))

    @cached_property
    def _insert_keys(self) -> Executable:
        return self.giving(*self.dialect.rows(key=Text, job=BigInteger).c)

    @cached_property
    def _insert_key(self) -> Executable:
        return self.giving(param("key", Text), param("job"))
