"""Count a step's children and pick some to show. The database does the work, since there may be 100,000."""

from collections.abc import Iterator, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Text, case, func, literal_column, null, select, text

from tickwatch.clock import SECOND, Instant
from tickwatch.models import JobState
from tickwatch.repository.steps import ChildTally, ChildTime, IdRun
from tickwatch.repository.stretches import read_stretches
from tickwatch.store.chunks import in_chunks
from tickwatch.store.database import Part
from tickwatch.store.dialects.tx import Tx
from tickwatch.store.family import LONG_RUN, Match
from tickwatch.store.schema import RUNNING, phase

LARGE_RANGE = 10_000


class ChildReads(Part):
    """Concatenating hides a column's indexes, so that rows are found by their ids however many other jobs there are."""

    def tally(self, tx: Tx, runs: Sequence[IdRun]) -> dict[JobState, ChildTally]:
        j, h = self.t.jobs.c, self.t.history.c
        found: dict[JobState, ChildTally] = {}
        for match, values, _ in self._matches(runs):
            # Constants are written into the statement, so that PostgreSQL sees that the group is what is selected.
            state = h.job_state.concat(literal_column("''"))
            closed = select(state, func.count(), func.min(h.job_id), func.max(h.finished_at)).where(match(h.job_id))
            live = select(self._live_state, func.count(), func.min(j.id), null()).where(match(j.id))
            # One statement sees one moment, so a job that is moving between the two tables is counted once.
            for name, count, first, at in tx(
                closed.group_by(state).union_all(live.group_by(self._live_state)), **values
            ):
                if name is not None:
                    old = found.get(name, ChildTally(0, first, 0))
                    found[name] = ChildTally(old.jobs + count, min(old.first_id, first), max(old.ended_at, at or 0))
        return found

    def pick(self, tx: Tx, runs: Sequence[IdRun], state: JobState, task: str | None, limit: int) -> list[int]:
        j, h = self.t.jobs.c, self.t.history.c
        live = state in ("pending", "running")
        job_id, own, name = (j.id, self._live_state, j.task) if live else (h.job_id, h.job_state.concat(""), h.task)
        wanted = select(job_id).where(own == state, *([] if task is None else [name.concat("") == task]))
        found: list[int] = []
        for match, values, size in self._matches(runs):
            if len(found) >= limit:
                break
            jobs = wanted
            if state in ("failed", "cancelled") and size > LARGE_RANGE:
                # Few jobs end so, and their index is quicker than so long a range. Its condition must be written out.
                jobs = jobs.where(h.app == self.db.app, h.job_state == state, text("job_state <> 'completed'"))
            found += tx(jobs.where(match(job_id)).order_by(job_id).limit(limit - len(found)), **values).scalars()
        return found

    def times(self, tx: Tx, ids: Sequence[int]) -> dict[int, ChildTime]:
        j, h, among = self.t.jobs.c, self.t.history.c, self.dialect.among
        leased = case((j.phase == phase(RUNNING), j.claimed_at))
        live = select(j.id, leased, null(), j.stretches).where(among(j.id))
        closed = select(h.job_id, h.started_at, h.duration, h.stretches).where(
            among(h.job_id), h.job_state.concat("") != ""
        )
        return {job: _time(*rest) for job, *rest in tx(closed.union_all(live), ids=ids)}

    @property
    def _live_state(self) -> ColumnElement[str]:
        running, pending = literal_column("'running'", Text), literal_column("'pending'", Text)
        return case((self.t.jobs.c.phase == phase(RUNNING), running), else_=pending)

    def _matches(self, runs: Sequence[IdRun]) -> Iterator[tuple[Match, dict[str, Any], int]]:
        """Yield conditions that cover the ids in order, each with the values that it needs and how many it covers."""
        listed: list[int] = []
        for first, count in sorted(runs):
            if count < LONG_RUN:
                listed += range(first, first + count)
            else:
                yield from self._lists(listed)
                yield _between(first, first + count - 1), {}, count
                listed = []
        yield from self._lists(listed)

    def _lists(self, ids: list[int]) -> Iterator[tuple[Match, dict[str, Any], int]]:
        return ((self.dialect.among, {"ids": some}, len(some)) for some in in_chunks(ids, lambda _: 0))


def _between(low: int, high: int) -> Match:
    return lambda ids: ids.between(low, high)


def _time(started_at: Instant | None, took: int | None, stretches: str | None) -> ChildTime:
    earlier = read_stretches(stretches) if stretches else None
    duration = None if took is None else (took + (earlier.worked if earlier else 0)) / SECOND
    return ChildTime(earlier.started_at if earlier else started_at, duration)
