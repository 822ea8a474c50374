"""Store how attempts ended: a history row each, and the job either closed or put back."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import BigInteger, Executable, Insert, Text, case, delete, func, insert, select, update

from tickwatch.clock import SECOND
from tickwatch.records import Outcome
from tickwatch.store.database import Database, Part, Tx, writing
from tickwatch.store.intake import SqlIntake, in_chunks
from tickwatch.store.schema import JOB_COLUMNS, WAITING
from tickwatch.store.tallies import Tallies

_NUMBERS = ("job", "fence", "began", "took", "rss", "peak")
_TEXTS = ("ending", "closed_as", "returned", "failure", "output")


class Entry(Struct, omit_defaults=True, gc=False):
    """What a history row adds to its job. The names differ from the job's columns, so that the two can be joined."""

    job: int
    fence: int
    closed_as: str | None
    ending: str | None = None
    began: int | None = None
    took: int | None = None
    rss: int | None = None
    peak: int | None = None
    returned: str | None = None
    failure: str | None = None
    output: str | None = None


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


def _size(entry: Entry) -> int:
    return 100 + len(entry.returned or "") + len(entry.failure or "") + len(entry.output or "")


def _cancelled(outcome: Outcome) -> Outcome:
    return replace(outcome, status="cancelled", state="cancelled", follow_up=None)


class Archive(Part):
    def write(self, tx: Tx, entries: Sequence[Entry]) -> None:
        """Add history for jobs that the caller has locked, and delete the jobs that it closes."""
        for chunk in in_chunks(entries, _size):
            tx(self._copy, rows=chunk, ids=[entry.job for entry in chunk])
        if closed := [entry.job for entry in entries if entry.closed_as]:
            tx(self._delete, ids=closed)

    def move(self, tx: Tx, entries: Sequence[Entry]) -> dict[int, int]:
        """Close the jobs whose tokens match and add their history, in one statement. Returns their ids and tokens."""
        results = (tx(self._move, rows=part, ids=[entry.job for entry in part]) for part in in_chunks(entries, _size))
        return {row[0]: row[1] for result in results for row in result.all()}

    def _entries(self) -> Any:
        return self.dialect.rows(**dict.fromkeys(_NUMBERS, BigInteger), **dict.fromkeys(_TEXTS, Text))

    @cached_property
    def _copy(self) -> Executable:
        jobs, given = self.t.jobs, self._entries()
        return self._insert(jobs.c, given.c, given.join(jobs, self.dialect.joined(jobs.c.id, given.c.job)))

    @cached_property
    def _delete(self) -> Executable:
        return delete(self.t.jobs).where(self.dialect.among(self.t.jobs.c.id))

    @cached_property
    def _move(self) -> Executable:
        j, given = self.t.jobs.c, self._entries()
        matching = delete(self.t.jobs).where(self.dialect.joined(j.id, given.c.job), j.token == given.c.fence)
        gone = matching.returning(j.log, *(j[name] for name in JOB_COLUMNS), *given.c).cte("gone")
        return self._insert(gone.c, gone.c, gone).returning(self.t.history.c.job_id, self.t.history.c.token)

    def _insert(self, job: Any, entry: Any, source: Any) -> Insert:
        values = {name: job[name] for name in JOB_COLUMNS} | {
            "job_id": entry.job,
            "token": entry.fence,
            "status": entry.ending,
            "job_state": entry.closed_as,
            "started_at": entry.began,
            "finished_at": self.db.now,
            "duration": entry.took,
            "memory": entry.rss,
            "peak_memory": entry.peak,
            "result": entry.returned,
            "error": entry.failure,
            "log": func.coalesce(entry.output, job.log),
            "args": case((entry.closed_as.is_not(None), job.args)),
        }
        rows = select(*(value.label(name) for name, value in values.items())).select_from(source)
        return insert(self.t.history).from_select(list(values), rows)


class SqlOutcomes(Part):
    def __init__(self, db: Database, intake: SqlIntake) -> None:
        super().__init__(db)
        self._intake = intake
        self._archive = Archive(db)
        self._tallies = Tallies(db)

    @writing
    def finish(self, tx: Tx, outcomes: Sequence[Outcome]) -> list[Outcome]:
        stored: list[Outcome] = []
        rest = outcomes
        if self.dialect.compound and (successes := [o for o in outcomes if o.status == "success"]):
            moved = self._archive.move(tx, [_entry(outcome) for outcome in successes])
            if len(moved) == len(outcomes):
                stored, rest = successes, []
            else:
                stored = [outcome for outcome in successes if moved.get(outcome.claim.id) == outcome.claim.token]
                rest = [outcome for outcome in outcomes if moved.get(outcome.claim.id) != outcome.claim.token]
        repeated: list[Outcome] = []
        if rest:
            held, stale = self._lock(tx, rest)
            self._store(tx, held)
            stored = stored + held
            repeated = self._recorded(tx, stale) if stale else []
        if stored:
            self._tallies.add(tx, stored)
        return stored + repeated

    def _lock(self, tx: Tx, outcomes: Sequence[Outcome]) -> tuple[list[Outcome], list[Outcome]]:
        rows = tx(self._select_locked, ids=[outcome.claim.id for outcome in outcomes]).all()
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
        return select(j.id, j.token, j.cancelled).where(self.dialect.among(j.id)).with_for_update()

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
