"""Store how attempts ended: a history row each, and the job either closed or put back."""

from collections.abc import Sequence
from functools import cached_property

import msgspec
from msgspec.structs import replace
from sqlalchemy import BigInteger, Executable, Text, case, select, update

from tickwatch.clock import SECOND
from tickwatch.models import WAITS, ErrorInfo
from tickwatch.repository.records import Outcome
from tickwatch.repository.steps import Checkpoint
from tickwatch.store.admission import Admission, without_place
from tickwatch.store.archive import Archive, Entry
from tickwatch.store.chunks import in_chunks
from tickwatch.store.closing import Closing
from tickwatch.store.database import Database, Part, writing
from tickwatch.store.dialects.tx import Tx
from tickwatch.store.live_logs import LiveLogs
from tickwatch.store.migrations.guard import despite_newer_schema
from tickwatch.store.parking import Parking
from tickwatch.store.progress import StoredProgress
from tickwatch.store.schema import WAITING
from tickwatch.store.steps import StepRows
from tickwatch.store.tallies import Tallies


def _entries(outcomes: Sequence[Outcome]) -> list[Entry]:
    return [
        Entry(
            outcome.claim.id,
            outcome.claim.token,
            None if outcome.state == "pending" else outcome.state,
            outcome.status,
            outcome.started_at,
            int(outcome.duration * SECOND + 0.5),
            outcome.memory,
            outcome.peak_memory,
            outcome.result,
            None if outcome.error is None else msgspec.json.encode(outcome.error).decode(),
            outcome.log,
        )
        for outcome in outcomes
    ]


def _key(outcome: Outcome) -> tuple[int, int]:
    return outcome.claim.id, outcome.claim.token


def _cancelled(outcome: Outcome, reason: str | None = None) -> Outcome:
    error = outcome.error if reason is None else msgspec.json.decode(reason, type=ErrorInfo)
    return replace(outcome, status="cancelled", state="cancelled", error=error, follow_up=None, park=None, steps=())


class SqlOutcomes(Part):
    def __init__(self, db: Database, closing: Closing) -> None:
        super().__init__(db)
        self._closing = closing
        self._archive = Archive(db)
        self._admission = Admission(db)
        self._tallies = Tallies(db)
        self._parking = Parking(db, closing.intake)
        self._steps = StepRows(db)
        self._logs = LiveLogs(db)
        self._progress = StoredProgress(db)

    @despite_newer_schema()
    @writing
    def finish(self, tx: Tx, outcomes: Sequence[Outcome]) -> list[Outcome]:
        if reported := self._apply_cancels(tx, [outcome for outcome in outcomes if outcome.progress is not None]):
            self._progress.set(tx, {outcome.claim.id: outcome.progress for outcome in reported if outcome.progress})
        # A cancel cannot change a completed job's outcome, so only the others are looked up first.
        completed = [outcome for outcome in outcomes if outcome.state == "completed"]
        others = self._with_saved_logs(tx, [outcome for outcome in outcomes if outcome.state != "completed"])
        others = self._apply_cancels(tx, others)
        stored = self._close(tx, completed + [outcome for outcome in others if outcome.state != "pending"])
        if again := [outcome for outcome in others if outcome.state == "pending" and not outcome.park]:
            self._put_back(tx, again)
            stored += again
        if stepped := [outcome for outcome in stored if outcome.steps]:
            self._steps.write(tx, [Checkpoint(*_key(outcome), outcome.steps) for outcome in stepped])
            self._steps.flag(tx, [outcome.claim.id for outcome in stepped])
        if parked := [outcome for outcome in others if outcome.park]:
            # A run that ends in a wait gets a row of history only if there is a log to keep.
            self._archive.add_attempts(tx, _entries([outcome for outcome in parked if outcome.log]))
            stored += self._parking.park(tx, parked)
        self._logs.discard(tx, [outcome.claim.id for outcome in stored if outcome.has_live_log])
        repeated = []
        if len(stored) < len(outcomes):
            done = set(map(_key, stored))
            repeated = self._recorded(tx, [outcome for outcome in outcomes if _key(outcome) not in done])
        if counted := [outcome for outcome in stored if outcome.status not in WAITS]:
            self._tallies.add(tx, counted)
        return stored + repeated

    def _with_saved_logs(self, tx: Tx, outcomes: list[Outcome]) -> list[Outcome]:
        """Give the attempts whose worker died the logs that it had saved."""
        lost = [outcome.claim.id for outcome in outcomes if outcome.status == "lost" and outcome.log is None]
        saved = self._logs.read(tx, lost) if lost else {}
        return [
            replace(each, log=saved[each.claim.id], has_live_log=True) if each.claim.id in saved else each
            for each in outcomes
        ]

    def _apply_cancels(self, tx: Tx, outcomes: Sequence[Outcome]) -> list[Outcome]:
        """Lock the jobs, leave out those whose claims no longer hold, and cancel those that were flagged."""
        if not outcomes:
            return []
        locked = tx(self._select_locked, ids=[outcome.claim.id for outcome in outcomes])
        rows = self.dialect.unpack(locked, list[tuple[int, int, bool | None, str | None]])
        flags = {(job_id, token): cancelled for job_id, token, cancelled, _ in rows}
        reasons = {job_id: reason for job_id, _, _, reason in rows}
        return [
            _cancelled(outcome, reasons[outcome.claim.id])
            if flags[_key(outcome)] and outcome.status != "success"
            else outcome
            for outcome in outcomes
            if _key(outcome) in flags
        ]

    def _close(self, tx: Tx, outcomes: list[Outcome]) -> list[Outcome]:
        follow_ups = {_key(outcome): outcome.follow_up for outcome in outcomes if outcome.follow_up}
        outdated = self._closing.close(tx, _entries(outcomes), follow_ups)
        return [outcome for outcome in outcomes if _key(outcome) not in outdated] if outdated else outcomes

    def _put_back(self, tx: Tx, outcomes: Sequence[Outcome]) -> None:
        entries = _entries(outcomes)
        self._archive.add_attempts(tx, entries)
        rows = [
            {
                "job": entry.job,
                "wait": round(outcome.retry_in * SECOND),
                "refund": int(outcome.refund),
                "was_lost": int(outcome.status == "lost"),
                "failure": entry.failure,
            }
            for outcome, entry in zip(outcomes, entries, strict=True)
        ]
        for chunk in in_chunks(rows, lambda row: len(str(row["failure"]))):
            tx.rows(self._requeue, rows=chunk, ids=[row["job"] for row in chunk])
        # The limit given is only the least that it can be, and admission reads on if it is higher.
        freed = {key: 1 for outcome in outcomes if (key := outcome.claim.concurrency_key) and outcome.retry_in > 0}
        self._admission.admit(tx, freed)
        self.db.notify(tx)

    def _recorded(self, tx: Tx, outcomes: Sequence[Outcome]) -> list[Outcome]:
        """Return the outcomes that an earlier call stored, whose answer may have been lost."""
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
        return self.dialect.packed(
            select(j.id, j.token, j.cancelled, j.cancel_reason).where(self.dialect.among(j.id)).with_for_update()
        )

    @cached_property
    def _requeue(self) -> Executable:
        j = self.t.jobs.c
        given = self.dialect.rows(
            job=BigInteger, wait=BigInteger, refund=BigInteger, was_lost=BigInteger, failure=Text
        ).c
        # With no wait the job keeps its place in line, and on its concurrency key.
        run_at = case((given.wait > 0, self.db.now + given.wait), else_=j.run_at)
        return (
            update(self.t.jobs)
            .where(self.dialect.joined(j.id, given.job))
            .values(
                phase=WAITING,
                token=j.token + 1,
                attempts=j.attempts - given.refund,
                run_at=run_at,
                place=case((given.wait > 0, without_place(j.place)), else_=j.place),
                expires_at=None,
                lost=given.was_lost == 1,
                error=given.failure,
                log=None,
                # A retry starts again from nothing, but a job that only waits has come this far.
                progress=case((given.failure.is_(None), j.progress)),
                stretches=case((given.failure.is_(None), j.stretches)),
            )
        )
