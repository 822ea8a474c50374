"""A parent and its children. The parent's steps list the children's ids, so jobs need no index by parent."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import starmap
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, Executable, Text, case, literal_column, null, or_, select, update

from tickwatch.repository.steps import Child, IdRun, id_runs, ids_in
from tickwatch.store.archive import Entry
from tickwatch.store.chunks import in_chunks
from tickwatch.store.database import Part
from tickwatch.store.dialects.base import param
from tickwatch.store.dialects.tx import Row, Tx
from tickwatch.store.schema import AWAITING, READY, RUNNING, phase

# Takes a column of ids, and returns the condition that picks some of them.
Match = Callable[[ColumnElement[int]], ColumnElement[bool]]

# A run of this many ids is worth a statement of its own, which reads it as a range.
LONG_RUN = 200

UNSUCCESSFUL = ("failed", "cancelled")


class Family(Part):
    def children_of(self, tx: Tx, parents: Sequence[int], but_caught: bool = False) -> dict[int, list[int]]:
        """Map parents to their children's ids. `but_caught` leaves out the steps whose failure the parent handled."""
        return {parent: ids_in(runs) for parent, runs in self._runs_of(tx, parents, but_caught).items()}

    def having_unfinished(self, tx: Tx, parents: Sequence[int]) -> set[int]:
        """Return the parents that have an unfinished child."""
        return self._having(tx, self._runs_of(tx, parents), self._select_any_unfinished, self.unfinished)

    def having_unsuccessful(self, tx: Tx, parents: Sequence[int]) -> set[int]:
        """Return the parents that have a failed or cancelled child, in a step whose failure they did not handle."""
        runs = self._runs_of(tx, parents, but_caught=True)
        return self._having(tx, runs, self._select_any_unsuccessful, self.unsuccessful)

    def _having(
        self,
        tx: Tx,
        runs_of: Mapping[int, list[IdRun]],
        any_in_range: Executable,
        matching: Callable[[Tx, Iterable[int]], Iterable[int]],
    ) -> set[int]:
        """Return the parents that have a child of some kind. A large map is read only until one is found."""
        found, parent_of = set(), dict[int, int]()
        for parent, runs in runs_of.items():
            large = ((first, first + count - 1) for first, count in runs if count >= LONG_RUN)
            if any(tx.rows(any_in_range, low=low, high=high) for low, high in large):
                found.add(parent)
            else:
                parent_of |= dict.fromkeys(ids_in([run for run in runs if run[1] < LONG_RUN]), parent)
        return found | {parent_of[child] for child in matching(tx, parent_of)}

    def _runs_of(self, tx: Tx, parents: Sequence[int], but_caught: bool = False) -> dict[int, list[IdRun]]:
        found: dict[int, list[IdRun]] = defaultdict(list)
        for some in in_chunks(parents, lambda _: 0):
            for parent, state, packed in tx.rows(self._select_children, ids=some):
                if not (but_caught and state == "caught"):
                    found[parent] += id_runs(packed)
        return found

    def read(self, tx: Tx, ids: Iterable[int], details: bool) -> dict[int, Child]:
        return {each.id: each for each in starmap(Child, self._rows(tx, self._select_jobs[details], ids))}

    def unfinished(self, tx: Tx, ids: Iterable[int]) -> set[int]:
        return {row[0] for row in self._rows(tx, self._select_unfinished, ids)}

    def unsuccessful(self, tx: Tx, ids: Iterable[int]) -> list[int]:
        return [child.id for child in self.read(tx, ids, False).values() if child.state in UNSUCCESSFUL]

    def lock_children(self, tx: Tx, parents: Sequence[int]) -> list[Row]:
        """Lock the unfinished children, and return the id, token and phase of each."""
        ids = (each for children in self.children_of(tx, parents).values() for each in children)
        return list(self._rows(tx, self._lock_unfinished, ids))

    def cancel_children(self, tx: Tx, parents: Sequence[int]) -> list[Entry]:
        """Flag the running children for their workers to stop, and return the entries that close the others."""
        children = self.lock_children(tx, parents)
        for some in in_chunks([job for job, _, number in children if number == RUNNING], lambda _: 0):
            tx(update(self.t.jobs).where(self.dialect.among(self.t.jobs.c.id)).values(cancelled=True), ids=some)
        return [Entry(job, token, "cancelled") for job, token, number in children if number != RUNNING]

    def count_off(self, tx: Tx, parents: Iterable[int]) -> None:
        """Note that a child has ended for each time that a parent is named. A parent with none left becomes due."""
        self.add_awaited(tx, {parent: -count for parent, count in Counter(parents).items()})

    def add_awaited(self, tx: Tx, changes: Mapping[int, int]) -> None:
        if changes:
            # In order of id, so that two workers cannot deadlock.
            ids = sorted(changes)
            tx.rows(self._add_awaited, rows=[{"job": job, "more": changes[job]} for job in ids], ids=ids)
            self.db.notify(tx)

    def _rows(self, tx: Tx, statements: tuple[Executable, Executable], ids: Iterable[int]) -> Iterator[Row]:
        listed, ranged = statements
        for some in in_chunks(sorted(ids), lambda _: 0):
            is_run = some[-1] - some[0] == len(some) - 1
            yield from tx.rows(ranged, low=some[0], high=some[-1]) if is_run else tx.rows(listed, ids=some)

    def _both(self, build: Callable[[Match], Executable]) -> tuple[Executable, Executable]:
        """Build a statement for a list of ids, and one for a run of them, which is several times quicker to read."""
        return build(self.dialect.among), build(lambda ids: ids.between(param("low"), param("high")))

    @cached_property
    def _select_children(self) -> Executable:
        s = self.t.steps.c
        return select(s.job_id, s.state, s.children).where(self.dialect.among(s.job_id), s.children.is_not(None))

    @cached_property
    def _select_jobs(self) -> dict[bool, tuple[Executable, Executable]]:
        j, h = self.t.jobs.c, self.t.history.c
        pending, running = literal_column("'pending'", Text), literal_column("'running'", Text)
        live: list[Any] = [
            j.id,
            case((j.phase == phase(RUNNING), running), else_=pending),
            null(),
            j.task,
            null(),
            j.error,
        ]
        closed: list[Any] = [h.job_id, h.job_state, h.finished_at, h.task, h.result, h.error]

        def build(width: int) -> tuple[Executable, Executable]:
            # One statement sees one moment, so a job that is moving between the two tables is still found.
            return self._both(
                lambda match: (
                    select(*closed[:width])
                    .where(match(h.job_id), h.job_state.is_not(None))
                    .union_all(select(*(each.label(f"c{n}") for n, each in enumerate(live[:width]))).where(match(j.id)))
                )
            )

        return {False: build(3), True: build(6)}

    @cached_property
    def _select_unfinished(self) -> tuple[Executable, Executable]:
        j = self.t.jobs.c
        return self._both(lambda match: select(j.id).where(match(j.id)))

    @cached_property
    def _select_any_unfinished(self) -> Executable:
        j = self.t.jobs.c
        return select(j.id).where(j.id.between(param("low"), param("high"))).order_by(j.id).limit(1)

    @cached_property
    def _select_any_unsuccessful(self) -> Executable:
        h = self.t.history.c
        # Concatenating hides the index on `job_state`, so that the rows are found by their ids.
        ended_so = or_(*(h.job_state.concat("") == state for state in UNSUCCESSFUL))
        jobs = select(h.job_id).where(h.job_id.between(param("low"), param("high")), ended_so)
        # From the end, since a retry of many jobs begins with the lowest ids.
        return jobs.order_by(h.job_id.desc()).limit(1)

    @cached_property
    def _lock_unfinished(self) -> tuple[Executable, Executable]:
        j = self.t.jobs.c
        return self._both(lambda match: select(j.id, j.token, j.phase).where(match(j.id)).with_for_update())

    @cached_property
    def _add_awaited(self) -> Executable:
        j, given = self.t.jobs.c, self.dialect.rows(job=BigInteger, more=BigInteger).c
        wakes = (j.phase == phase(AWAITING)) & (j.awaited + given.more <= 0)
        # Every parent is updated, even one that is running, so that this waits for a park that is being stored.
        # MySQL lets an assignment see those before it, so no column here is read after it has been set.
        return (
            update(self.t.jobs)
            .where(self.dialect.joined(j.id, given.job))
            .ordered_values(
                (j.run_at, case((wakes, self.db.now), else_=j.run_at)),
                (j.phase, case((wakes, phase(READY)), else_=j.phase)),
                (j.awaited, j.awaited + given.more),
            )
        )
