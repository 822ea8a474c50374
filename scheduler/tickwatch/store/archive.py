"""Copy jobs into history."""

from collections.abc import Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import Any

from msgspec import Struct
from sqlalchemy import BigInteger, Executable, Insert, Text, case, delete, func, insert, literal, null, select

from tickwatch.clock import SECOND
from tickwatch.records import Outcome
from tickwatch.store.arrays import integers, texts
from tickwatch.store.chunks import in_chunks
from tickwatch.store.database import Part, Tx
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


class Archive(Part):
    def write(self, tx: Tx, entries: Sequence[Entry]) -> None:
        """Add history for jobs that the caller has locked, and delete the jobs that it closes."""
        for chunk in in_chunks(entries, _size):
            tx(self._copy, rows=chunk, ids=[entry.job for entry in chunk])
        if closed := [entry.job for entry in entries if entry.closed_as]:
            tx(self._delete, ids=closed)

    def move(self, tx: Tx, successes: Sequence[Outcome]) -> int:
        """On PostgreSQL, check, close and copy jobs that succeeded silently in one statement. Returns how many."""
        return sum(
            tx(
                self._move,
                ids=[outcome.claim.id for outcome in chunk],
                fence=[outcome.claim.token for outcome in chunk],
                began=[outcome.started_at for outcome in chunk],
                took=[round(outcome.duration * SECOND) for outcome in chunk],
                rss=[outcome.memory for outcome in chunk],
                peak=[outcome.peak_memory for outcome in chunk],
                returned=[outcome.result or "" for outcome in chunk],
            ).rowcount
            for chunk in in_chunks(successes, lambda outcome: len(outcome.result or ""))
        )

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
        j, arrays = self.t.jobs.c, (*map(integers, ("ids", *_NUMBERS[1:])), texts("returned"))
        given = func.unnest(*arrays).table_valued(*_NUMBERS, "returned").render_derived("given")
        matching = delete(self.t.jobs).where(self.dialect.joined(j.id, given.c.job), j.token == given.c.fence)
        gone = matching.returning(j.log, *(j[name] for name in JOB_COLUMNS), *given.c).cte("gone")
        fixed = {"ending": literal("success"), "closed_as": literal("completed"), "failure": null(), "output": null()}
        entry = SimpleNamespace(**dict(gone.c.items()), **fixed)
        return self._insert(gone.c, entry, gone).execution_options(preserve_rowcount=True)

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
