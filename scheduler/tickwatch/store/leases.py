"""Keep, hand back and take over the leases on running jobs."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from msgspec.structs import asdict
from sqlalchemy import BigInteger, ColumnElement, Executable, Text, case, func, select, update

from tickwatch.clock import SECOND
from tickwatch.models import Progress
from tickwatch.repository.records import LEASE, Claim, LateRules, LogPiece
from tickwatch.store.archive import Entry
from tickwatch.store.claims import claim_columns
from tickwatch.store.closing import Closing
from tickwatch.store.database import Database, Part, peeking, writing
from tickwatch.store.dialects.base import Query, param
from tickwatch.store.dialects.tx import Tx
from tickwatch.store.live_logs import LiveLogs
from tickwatch.store.migrations.guard import despite_newer_schema
from tickwatch.store.progress import StoredProgress
from tickwatch.store.schema import READY, RUNNING, UNPLACED, WAITING, phase


class SqlLeases(Part):
    def __init__(self, db: Database, closing: Closing) -> None:
        super().__init__(db)
        self._closing = closing
        self._logs = LiveLogs(db)
        self._progress = StoredProgress(db)

    @peeking
    def held_by(self, tx: Tx, worker: str, ids: Sequence[int] | None = None) -> dict[tuple[int, int], bool]:
        rows = tx(self._select_held if ids is None else self._select_held_among, worker=worker, ids=ids)
        return {(job_id, token): bool(cancelled) for job_id, token, cancelled in rows}

    @despite_newer_schema()
    @writing
    def renew(self, tx: Tx, claims: Sequence[tuple[int, int]]) -> list[int]:
        ids = [row.id for row in self._lock(tx, claims, wait=False)]
        self._update(tx, ids, lease_until=self.db.now + self.t.jobs.c.lease)
        return ids

    @despite_newer_schema()
    @writing
    def save_logs(self, tx: Tx, logs: Mapping[tuple[int, int], Sequence[LogPiece]]) -> list[int]:
        rows = self._lock(tx, logs, wait=False)
        self._logs.add(tx, {row.id: logs[row.id, row.token] for row in rows})
        return [row.id for row in rows]

    @despite_newer_schema()
    @writing
    def save_progress(self, tx: Tx, progress: Mapping[tuple[int, int], Progress]) -> list[int]:
        rows = self._lock(tx, progress, wait=False)
        self._progress.set(tx, {row.id: progress[row.id, row.token] for row in rows})
        return [row.id for row in rows]

    @despite_newer_schema()
    @writing
    def release(self, tx: Tx, claims: Sequence[tuple[int, int]]) -> None:
        self._release(tx, self._lock(tx, claims, wait=True), READY)

    @writing
    def release_with(self, tx: Tx, rules: Sequence[LateRules]) -> None:
        rows = self._lock(tx, [(each.job_id, each.token) for each in rules], wait=True)
        if held := {row.id for row in rows}:
            tx(self._set_rules, rows=[asdict(each) for each in rules if each.job_id in held], ids=list(held))
            self._release(tx, rows, WAITING)

    def _release(self, tx: Tx, rows: Sequence[Any], to_phase: int) -> None:
        j = self.t.jobs.c
        self._update(tx, [row.id for row in rows], phase=to_phase, token=j.token + 1, attempts=j.attempts - 1)
        self._logs.discard(tx, [row.id for row in rows])
        self._closing.close(
            tx, [Entry(row.id, row.token + 1, "cancelled", failure=row.cancel_reason) for row in rows if row.cancelled]
        )
        self.db.notify(tx)

    @peeking
    def until_expiry(self, tx: Tx) -> float:
        left = tx(self._select_time_left).scalar()
        return LEASE if left is None else min(LEASE, int(left) / SECOND)

    @writing
    def take_expired(self, tx: Tx, limit: int) -> list[Claim]:
        j = self.t.jobs.c
        ids = tx(select(j.id).where(self.expired).limit(limit).with_for_update(skip_locked=True)).scalars().all()
        # Clearing `lease` hides the job from `held_by`. The new deadline makes it expire again if no loss is recorded.
        self._update(tx, ids, token=j.token + 1, lease=None, lease_until=self.db.now + int(LEASE * SECOND))
        return [Claim(*row) for row in tx(select(*claim_columns(self.t)).where(self.dialect.among(j.id)), ids=ids)]

    @property
    def expired(self) -> ColumnElement[bool]:
        return self._running & (self.t.jobs.c.lease_until < self.db.now)

    @property
    def _running(self) -> ColumnElement[bool]:
        j = self.t.jobs.c
        return (j.phase == phase(RUNNING)) & (j.app == self.db.app)

    @cached_property
    def _select_held(self) -> Query:
        j = self.t.jobs.c
        held = select(j.id, j.token, j.cancelled).where(self._running, j.lease.is_not(None))
        return held.where(j.worker == param("worker", Text))

    @cached_property
    def _select_held_among(self) -> Executable:
        return self._select_held.where(self.dialect.among(self.t.jobs.c.id))

    @cached_property
    def _set_rules(self) -> Executable:
        j = self.t.jobs.c
        given = self.dialect.rows(job_id=BigInteger, concurrency_key=Text, key_limit=BigInteger, expires=BigInteger).c
        first_attempt = (j.attempts == 1) & j.lost.is_(None)
        return (
            update(self.t.jobs)
            .where(self.dialect.joined(j.id, given.job_id))
            .values(
                concurrency_key=given.concurrency_key,
                key_limit=func.coalesce(given.key_limit, j.key_limit),
                place=func.coalesce(j.place, case((given.concurrency_key.is_not(None), UNPLACED))),
                expires=given.expires,
                expires_at=case((first_attempt, j.run_at + given.expires)),
            )
        )

    @cached_property
    def _select_time_left(self) -> Executable:
        return select(func.min(self.t.jobs.c.lease_until) - self.db.now).where(self._running)

    def _lock(self, tx: Tx, claims: Iterable[tuple[int, int]], wait: bool) -> list[Any]:
        """Lock the jobs whose tokens match. Without `wait`, skip any that are locked, as while an outcome is stored."""
        j, wanted = self.t.jobs.c, set(claims)
        locked = (
            select(j.id, j.token, j.cancelled, j.cancel_reason)
            .where(self.dialect.among(j.id))
            .with_for_update(skip_locked=not wait)
        )
        return [row for row in tx(locked, ids=[job_id for job_id, _ in wanted]) if (row.id, row.token) in wanted]

    def _update(self, tx: Tx, ids: Sequence[int], **values: Any) -> None:
        if ids:
            tx(update(self.t.jobs).where(self.dialect.among(self.t.jobs.c.id)).values(values), ids=ids)
