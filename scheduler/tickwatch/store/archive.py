"""Copy jobs into history."""

from collections.abc import Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import Any

from msgspec import Struct
from sqlalchemy import (
    CTE,
    BigInteger,
    ColumnElement,
    Executable,
    Insert,
    Text,
    case,
    delete,
    func,
    insert,
    literal,
    null,
    select,
)

from tickwatch.clock import SECOND
from tickwatch.repository.records import Outcome
from tickwatch.store.chunks import in_chunks
from tickwatch.store.database import Part, Tx
from tickwatch.store.dialects.arrays import integers, texts
from tickwatch.store.schema import JOB_COLUMNS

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


def _size(entry: Entry) -> int:
    return 100 + len(entry.returned or "") + len(entry.failure or "") + len(entry.output or "")


def result_size(outcome: Outcome) -> int:
    return len(outcome.result or "")


def move_values(successes: Sequence[Outcome]) -> dict[str, Any]:
    return {
        "ids": [outcome.claim.id for outcome in successes],
        "fence": [outcome.claim.token for outcome in successes],
        "began": [outcome.started_at for outcome in successes],
        "took": [round(outcome.duration * SECOND) for outcome in successes],
        "rss": [outcome.memory for outcome in successes],
        "peak": [outcome.peak_memory for outcome in successes],
        "returned": [outcome.result or "" for outcome in successes],
    }


class Archive(Part):
    def write(self, tx: Tx, entries: Sequence[Entry]) -> None:
        """Add history for jobs that the caller has locked, and delete the jobs that it closes."""
        for chunk in in_chunks(entries, _size):
            tx(self._copy, rows=chunk, ids=[entry.job for entry in chunk])
        if closed := [entry.job for entry in entries if entry.closed_as]:
            tx(self._delete, ids=closed)

    def move(self, tx: Tx, successes: Sequence[Outcome]) -> int:
        """On PostgreSQL, check, close and copy jobs that succeeded silently in one statement. Returns how many."""
        return sum(tx(self._move, **move_values(chunk)).rowcount for chunk in in_chunks(successes, result_size))

    def moving_all(self) -> CTE:
        """Like `move`, for a larger statement to build on. Unless every claim holds, nothing is moved."""
        j = self.t.jobs.alias("held").c
        given = func.unnest(integers("ids"), integers("fence")).table_valued("job", "fence").render_derived("claims").c
        held = select(j.id).where(self.dialect.joined(j.id, given.job), j.token == given.fence).with_for_update(of=j.id)
        count = select(func.count()).select_from(held.subquery()).scalar_subquery()
        return self._moving(count == func.cardinality(integers("ids"))).returning(self.t.history.c.job_id).cte("moved")

    @cached_property
    def _copy(self) -> Executable:
        jobs, given = (
            self.t.jobs,
            self.dialect.rows(**dict.fromkeys(_NUMBERS, BigInteger), **dict.fromkeys(_TEXTS, Text)),
        )
        return self._insert(jobs.c, given.c, given.join(jobs, self.dialect.joined(jobs.c.id, given.c.job)))

    @cached_property
    def _delete(self) -> Executable:
        return delete(self.t.jobs).where(self.dialect.among(self.t.jobs.c.id))

    @cached_property
    def _move(self) -> Executable:
        return self._moving().execution_options(preserve_rowcount=True)

    def _moving(self, *conditions: ColumnElement[bool]) -> Insert:
        j, arrays = self.t.jobs.c, (*map(integers, ("ids", *_NUMBERS[1:])), texts("returned"))
        given = func.unnest(*arrays).table_valued(*_NUMBERS, "returned").render_derived("given")
        matching = delete(self.t.jobs).where(self.dialect.joined(j.id, given.c.job), j.token == given.c.fence)
        matching = matching.where(*conditions)
        gone = matching.returning(j.log, *(j[name] for name in JOB_COLUMNS), *given.c).cte("gone")
        fixed = {"ending": literal("success"), "closed_as": literal("completed"), "failure": null(), "output": null()}
        entry = SimpleNamespace(**dict(gone.c.items()), **fixed)
        return self._insert(gone.c, entry, gone)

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
