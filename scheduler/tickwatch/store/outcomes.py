"""Store how attempts ended: a history row each, and the job either closed or put back."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import msgspec
from msgspec.structs import replace
from sqlalchemy import BigInteger, Executable, Text, case, func, select, update

from tickwatch.clock import SECOND
from tickwatch.repository.records import Outcome
from tickwatch.store.archive import Archive, Entry, move_values, result_size
from tickwatch.store.chunks import STATEMENT_BYTES, in_chunks
from tickwatch.store.database import Database, Part, Tx, writing
from tickwatch.store.dialects.direct import DirectStatement
from tickwatch.store.intake import SqlIntake
from tickwatch.store.schema import WAITING
from tickwatch.store.tallies import Tallies, tally_values

# For more than this, locking each job first costs more than the round trips.
FEW = 100


class _Stale(Exception):
    """Some of a batch's claims no longer hold."""


def _entry(outcome: Outcome) -> Entry:
    return Entry(
        outcome.claim.id,
        outcome.claim.token,
        None if outcome.state == "pending" else outcome.state,
        outcome.status,
        outcome.started_at,
        round(outcome.duration * SECOND),
        outcome.memory,
        outcome.peak_memory,
        outcome.result,
        None if outcome.error is None else msgspec.json.encode(outcome.error).decode(),
        outcome.log,
    )


def _cancelled(outcome: Outcome) -> Outcome:
    return replace(outcome, status="cancelled", state="cancelled", follow_up=None)


class SqlOutcomes(Part):
    def __init__(self, db: Database, intake: SqlIntake) -> None:
        super().__init__(db)
        self._intake = intake
        self._archive = Archive(db)
        self._tallies = Tallies(db)

    def finish(self, outcomes: Sequence[Outcome]) -> list[Outcome]:
        if self.dialect.compound:
            simple = [outcome for outcome in outcomes if outcome.state == "completed" and outcome.log is None]
            if len(simple) == len(outcomes) and self._finish_at_once(simple):
                return simple
            with suppress(_Stale):
                others = [outcome for outcome in outcomes if outcome.state != "completed" or outcome.log is not None]
                return self._finish(simple, others)
        return self._finish([], outcomes)

    def _finish_at_once(self, simple: list[Outcome]) -> bool:
        """Store a few silent successes without the round trips of a transaction. False if none was stored."""
        few = 0 < len(simple) <= FEW and sum(map(result_size, simple)) < STATEMENT_BYTES
        if not (few and self.db.allows_direct_steps):
            return False
        return bool(self.db.direct(self._direct_finish, **move_values(simple), **tally_values(simple)))

    @cached_property
    def _direct_finish(self) -> DirectStatement:
        moved = select(func.count()).select_from(self._archive.moving_all()).scalar_subquery()
        return DirectStatement(self._tallies.adding(moved > 0).returning(self.t.totals.c.task), self.db.engine)

    @writing
    def _finish(self, tx: Tx, simple: list[Outcome], others: Sequence[Outcome]) -> list[Outcome]:
        if self._archive.move(tx, simple) < len(simple):
            raise _Stale
        held, stale = self._lock(tx, others) if others else ([], [])
        self._store(tx, held)
        repeated = self._recorded(tx, stale) if stale else []
        if stored := simple + held:
            self._tallies.add(tx, stored)
        return stored + repeated

    def _lock(self, tx: Tx, outcomes: Sequence[Outcome]) -> tuple[list[Outcome], list[Outcome]]:
        locked = tx(self._select_locked, ids=[outcome.claim.id for outcome in outcomes])
        rows = self.dialect.unpack(locked, list[tuple[int, int, bool | None]])
        flags = {(job_id, token): bool(cancelled) for job_id, token, cancelled in rows}
        held, stale = [], []
        for outcome in outcomes:
            cancelled = flags.get((outcome.claim.id, outcome.claim.token))
            if cancelled is None:
                stale.append(outcome)
            else:
                held.append(_cancelled(outcome) if cancelled and outcome.status != "success" else outcome)
        return held, stale

    def _store(self, tx: Tx, outcomes: Sequence[Outcome]) -> None:
        entries = [_entry(outcome) for outcome in outcomes]
        self._archive.write(tx, entries)
        again = [
            {
                "job": entry.job,
                "wait": round(outcome.retry_in * SECOND),
                "refund": int(outcome.refund),
                "was_lost": int(outcome.status == "lost"),
                "failure": entry.failure,
            }
            for outcome, entry in zip(outcomes, entries, strict=True)
            if outcome.state == "pending"
        ]
        for chunk in in_chunks(again, lambda row: len(str(row["failure"]))):
            tx(self._requeue, rows=chunk, ids=[row["job"] for row in chunk])
        if again:
            self.db.notify(tx)
        if follow_ups := [outcome.follow_up for outcome in outcomes if outcome.follow_up]:
            self._intake.insert(tx, follow_ups)

    def _recorded(self, tx: Tx, outcomes: Sequence[Outcome]) -> list[Outcome]:
        """Return those that history has already."""
        h = self.t.history.c
        found = select(h.job_id, h.token, h.status).where(self.dialect.among(h.job_id))
        statuses = {(row[0], row[1]): row[2] for row in tx(found, ids=[outcome.claim.id for outcome in outcomes])}
        return [
            outcome if status == outcome.status else _cancelled(outcome)
            for outcome in outcomes
            if (status := statuses.get((outcome.claim.id, outcome.claim.token)))
        ]

    @cached_property
    def _select_locked(self) -> Executable:
        j = self.t.jobs.c
        return self.dialect.packed(select(j.id, j.token, j.cancelled).where(self.dialect.among(j.id)).with_for_update())

    @cached_property
    def _requeue(self) -> Executable:
        j = self.t.jobs.c
        given = self.dialect.rows(
            job=BigInteger, wait=BigInteger, refund=BigInteger, was_lost=BigInteger, failure=Text
        ).c
        # With no wait the job keeps its place in line.
        run_at = case((given.wait > 0, self.db.now + given.wait), else_=j.run_at)
        return (
            update(self.t.jobs)
            .where(self.dialect.joined(j.id, given.job))
            .values(
                phase=WAITING,
                token=j.token + 1,
                attempts=j.attempts - given.refund,
                run_at=run_at,
                lost=given.was_lost == 1,
                error=given.failure,
                log=None,
            )
        )
