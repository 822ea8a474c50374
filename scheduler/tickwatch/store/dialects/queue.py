"""The steps of the queue that each database takes in its own way. The methods here are the portable ways.

The store says what a step does, as pieces of SQL. Each method puts those pieces together once, and returns a function
that runs them.
"""

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any, ClassVar, TypeVar

from msgspec import Struct
from sqlalchemy import ColumnElement, Executable, Insert, Table, Text, Update, delete, literal_column, select

from tickwatch.store.chunks import in_chunks
from tickwatch.store.dialects import shared_values
from tickwatch.store.dialects.base import Dialect, Mode, Query, param
from tickwatch.store.dialects.tx import Row, Tx
from tickwatch.store.schema import AFTER_SEPARATOR, READY, SEPARATOR, phase

R = TypeVar("R", bound=Struct)
Values = Mapping[str, Any]
# Runs an insert of jobs, and returns a row for each job, in the order given.
Inserter = Callable[[Tx, Values], list[Row]]
# Takes the id of a job that was just stored, the values it was made from, the arguments of its copies, and a function
# to call with the likely ids if there is time. Returns the ids of the job and of its copies.
Copier = Callable[[Tx, int, Values, Sequence[str], Callable[[list[int]], object]], list[int]]
# Restricts a query of the jobs table, or of an alias of it, to one lane, in the order of claiming.
InLine = Callable[[Query, Any, Any], Query]
# Takes entries, and returns the jobs that it read and the entries that moved no job.
Mover = Callable[[Tx, Sequence[Any]], tuple[list[R], list[Any]]]
# Takes the columns of jobs, and returns a condition on them.
Notable = Callable[[Any], ColumnElement[bool]]


def left_out(entries: Sequence[Any], moved: Sequence[Any]) -> list[Any]:
    keys = {(job.id, job.token) for job in moved}
    return [each for each in entries if (each.job, each.fence) not in keys]


class QueueDialect(Dialect):
    # The modes in which `inserter` and `leaser` are atomic.
    insert_mode: ClassVar[Mode] = "plain"
    lease_mode: ClassVar[Mode] = "write"
    # Whether a locking read of a range may also lock the row that follows the range.
    locks_past_range: ClassVar[bool] = False
    # From this many like jobs on, `copier` is worth a transaction.
    copy_from: ClassVar[int] = 1_000

    def inserter(self, statement: Insert, columns: Sequence[Any], notification: ColumnElement[Any] | None) -> Inserter:
        """Insert jobs, which get the parameter `token` as their first token. `columns` start with the id."""
        returning = statement.returning(*columns, *([] if notification is None else [notification]))
        return lambda tx, values: sorted(tx.rows(returning, token=0, **values), key=itemgetter(0))

    def copier(self, statement: Insert) -> Copier:
        """Store many like jobs. `statement` inserts one for each item of the parameter `lines`."""
        insert = self.inserter(statement, [statement.table.c.id], None)

        def copy(tx: Tx, first: int, values: Values, args: Sequence[str], _: object) -> list[int]:
            return [
                first,
                *(row[0] for lines in in_chunks(args, len) for row in insert(tx, {**values, "lines": lines})),
            ]

        return copy

    def insert_with_key(
        self, jobs: Table, give_key: Callable[[Any], Insert], insert: Callable[[Any], Insert]
    ) -> Insert | None:
        """Make one statement that inserts a job only if it gets its key, or None. Both pieces take the job's id."""
        return None

    def leaser(
        self,
        request: Values,
        pick: Callable[[Any], Query],
        lease: Callable[[ColumnElement[bool]], Update],
        columns: Sequence[Any],
        kind: type[R],
    ) -> Callable[[Tx, Sequence[Values], Values], list[R]]:
        """Lease the jobs that `pick` locks and allows, for each of some requests, and read their `columns` as `kind`.

        `request` has the types of a request's fields. `pick` takes those fields, and selects `id` and `allowed`.
        """
        picked = self.among(columns[0])
        pick_one_lane = self.packed(pick({name: param(name, type_) for name, type_ in request.items()}))
        lease_picked, select_picked = lease(picked), self.packed(select(*columns).where(picked))

        def run(tx: Tx, requests: Sequence[Values], values: Values) -> list[R]:
            picks = (self.unpack(tx(pick_one_lane, **each), list[tuple[int, bool]]) for each in requests)
            if not (ids := [job_id for lane in picks for job_id, allowed in lane if allowed]):
                return []
            tx(lease_picked, ids=ids, **values)
            return self.unpack(tx(select_picked, ids=ids), list[kind])  # type: ignore[valid-type]

        return run

    def mover(
        self, jobs: Table, entry: Values, copy: Callable[[Any, Any, Any], Insert], kind: type[R], notable: Notable
    ) -> Mover[R]:
        """Copy and delete each job that an entry names by `job` and `fence`, its id and token.

        `entry` has the types of an entry's fields. `copy` takes the job's columns, the entry's, and their source.
        The fields of `kind` are columns of the job, and include `id` and `token`. A job that is not `notable` need not
        be read.
        """
        given, named = shared_values.completed(self.rows(**entry), entry), self.among(jobs.c.id)
        lock = self.packed(select(*(jobs.c[name] for name in kind.__struct_fields__)).where(named).with_for_update())
        copy_held = copy(jobs.c, given.c, given.join(jobs, self.joined(jobs.c.id, given.c.job)))
        delete_held = delete(jobs).where(named)

        def run(tx: Tx, entries: Sequence[Any]) -> tuple[list[R], list[Any]]:
            locked: list[Any] = self.unpack(tx(lock, ids=[each.job for each in entries]), list[kind])  # type: ignore[valid-type]
            found = {job.id: job for job in locked}
            held = [each for each in entries if each.job in found and found[each.job].token == each.fence]
            if ids := [each.job for each in held]:
                varying, shared = shared_values.split(held)
                tx(copy_held, rows=shared_values.as_rows(varying), ids=ids, **shared)
                tx(delete_held, ids=ids)
            moved = [found[job_id] for job_id in ids]
            return moved, [] if len(moved) == len(entries) else left_out(entries, moved)

        return run

    def lane_reader(
        self, jobs: Table, app: str, summary: Query, head: Query, in_line: InLine
    ) -> Callable[[Tx], tuple[Row, list[Row]]]:
        """Read the one row of `summary`, and `head` for the first job in each lane of an app.

        A recursive query hops along the index from each lane to the next, so the number of jobs does not matter.
        """

        def lane_after(previous: Any) -> ColumnElement[str]:
            j = jobs.alias().c
            later = select(j.lane).where(j.phase == phase(READY), j.lane > previous, j.lane < app + AFTER_SEPARATOR)
            return later.order_by(j.lane).limit(1).scalar_subquery()

        first = jobs.alias("first")
        lanes = select(lane_after(app + SEPARATOR).label("lane")).cte("lanes", recursive=True)
        lanes = lanes.union_all(select(lane_after(lanes.c.lane)).where(lanes.c.lane.is_not(None)))
        ids = select(in_line(select(first.c.id), first, lanes.c.lane).limit(1).scalar_subquery()).select_from(lanes)
        # The outer join gives a row with the summary even when no lane has a job.
        source = select(literal_column("1")).subquery("one").outerjoin(jobs, self.among_results(jobs.c.id, ids))
        statement = summary.add_columns(*head.selected_columns).select_from(source)
        width = len(summary.selected_columns)

        def run(tx: Tx) -> tuple[Row, list[Row]]:
            rows = tx.rows(statement)
            return rows[0][:width], [row[width:] for row in rows if row[width] is not None]

        return run

    def line_reader(
        self, jobs: Table, line: Callable[[Any, Any], Query], kind: type[R]
    ) -> Callable[[Tx, Sequence[Values]], list[R]]:
        """Read the first `size` jobs in the line of each `key` of some requests as `kind`, each line in its order.

        `line` takes the jobs table, or an alias of it, and a key.
        """
        one_line = line(jobs, param("key", Text))
        first = jobs.alias("first")
        given = self.rows(key=Text)
        head = line(first, given.c.key).with_only_columns(first.c.id).limit(1).correlate(given).scalar_subquery()
        heads = select(*one_line.selected_columns).select_from(given.join(jobs, jobs.c.id == head))
        statements = self.packed(heads), one_line.limit(param("size"))

        def run(tx: Tx, requests: Sequence[Values]) -> list[R]:
            # Without LATERAL, only lines of one job can be read together. That is the usual size.
            single = [each for each in requests if each["size"] == 1]
            found: list[R] = self.unpack(tx(statements[0], rows=single), list[kind]) if single else []  # type: ignore[valid-type]
            return found + [kind(*row) for each in requests if each["size"] > 1 for row in tx(statements[1], **each)]

        return run

    def tidier(self, jobs: Table) -> Callable[[Tx], None] | None:
        """Clear away dead rows, outside a transaction. None where the database does that soon enough by itself."""
        return None

    def among_results(self, target: ColumnElement[int], ids: Query) -> ColumnElement[bool]:
        """Match a column against the rows of a query."""
        return target.in_(ids)

    def together(self, *statements: Insert) -> list[Executable]:
        """Return the fewest statements that run these in order."""
        return list(statements)
