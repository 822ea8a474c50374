"""Give each key to one job."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from sqlalchemy import BigInteger, ColumnElement, Executable, Insert, Select, Text, delete, literal, select

from tickwatch.repository.records import Receipt
from tickwatch.store.chunks import in_chunks
from tickwatch.store.database import Part
from tickwatch.store.dialects.base import param
from tickwatch.store.dialects.tx import Tx

# Keys are sent in lists of at most this many.
MOST_NAMES = 2_000


def key_taken(holder: int) -> Receipt:
    return Receipt([holder], None, 0, 0, created=False)


class Keys(Part):
    def holder(self, tx: Tx, key: str | None) -> int | None:
        return tx(self._select_holder, key=key).scalar()

    def holders(self, tx: Tx, wanted: Sequence[str]) -> dict[str, int]:
        keys = self.t.keys.c
        found = select(keys.key, keys.job_id).where(keys.app == self.db.app, self.dialect.among_names(keys.key))
        return {key: job_id for names in in_chunks(wanted, len, MOST_NAMES) for key, job_id in tx(found, names=names)}

    def take(self, tx: Tx, wanted: Mapping[int, str]) -> dict[int, int]:
        """Give new jobs their keys. A job whose key is taken is deleted, and is mapped to the job that has the key."""
        # Sorted by key, so that two transactions cannot each wait for a key that the other took.
        rows = [{"key": key, "job": job_id} for job_id, key in sorted(wanted.items(), key=lambda pair: pair[1])]
        if not rows or tx(self._insert_keys, rows=rows).rowcount == len(rows):
            return {}
        served = set(self.holders(tx, list(set(wanted.values()))).values())
        lost, freed = {}, {}
        for job_id in wanted.keys() - served:
            # A locking read sees the holder even if the caller's transaction has an older snapshot.
            if (holder := tx(self._select_holder.with_for_update(read=True), key=wanted[job_id]).scalar()) is None:
                freed[job_id] = wanted[job_id]
            else:
                lost[job_id] = holder
        if lost:
            tx(delete(self.t.jobs).where(self.dialect.among(self.t.jobs.c.id)), ids=list(lost))
        # Pruning may have freed a key since the insert.
        return lost | self.take(tx, freed)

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
