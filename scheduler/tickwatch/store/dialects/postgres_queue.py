"""PostgreSQL's LATERAL joins and data-changing CTEs let one statement take each step of the queue."""

from collections.abc import Callable, Sequence
from itertools import starmap
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Executable,
    Insert,
    Table,
    Text,
    Update,
    any_,
    cast,
    delete,
    func,
    literal_column,
    select,
    true,
)
from sqlalchemy.dialects.postgresql import REGCLASS

from tickwatch.store.dialects import arrays, copying, shared_values
from tickwatch.store.dialects.base import Query, param
from tickwatch.store.dialects.direct import using_driver
from tickwatch.store.dialects.queue import Copier, Mover, Notable, QueueDialect, R, Values, left_out
from tickwatch.store.dialects.tx import RUN_DIRECTLY, Tx
from tickwatch.store.schema import JOB_COLUMNS

# Each claim steps over the index entries of all dead rows, and autovacuum comes only once a minute. A vacuum reads the
# whole of each index, so a very large table is left to autovacuum, which has no time limit.
LEAST_DEAD, MOST_LIVE = 50_000, 5_000_000


class PostgresQueue(QueueDialect):
    lease_mode = "step"

    def copier(self, statement: Insert) -> Copier:
        insert_copies = super().copier(statement)
        has_row_security = select(func.row_security_active(statement.table.name))

        def copy(tx: Tx, first: int, values: Values, args: Sequence[str], meanwhile: Any) -> list[int]:
            # A connection that the caller opened may use another driver, and row-level security forbids COPY.
            if RUN_DIRECTLY not in tx.connection.info or tx.rows(has_row_security)[0][0]:
                return insert_copies(tx, first, values, args, meanwhile)
            with using_driver(tx.connection):
                return copying.add_copies(tx.connection.connection, statement.table, first, args, meanwhile)

        return copy

    def insert_with_key(
        self, jobs: Table, give_key: Callable[[Any], Insert], insert: Callable[[Any], Insert]
    ) -> Insert:
        giving = give_key(func.nextval(func.pg_get_serial_sequence(jobs.name, "id")))
        return insert(giving.returning(giving.table.c.job_id).cte("taken").c.job_id)

    def leaser(
        self,
        request: Values,
        pick: Callable[[Any], Query],
        lease: Callable[[ColumnElement[bool]], Update],
        columns: Sequence[Any],
        kind: type[R],
    ) -> Callable[[Tx, Sequence[Values], Values], list[R]]:
        given = self.rows(**request)
        # A row's address saves finding it again by its id. It cannot change while the row is locked.
        address: ColumnElement[int] = literal_column("ctid")
        picked = pick(given.c).add_columns(address.label("address")).lateral("picked")
        allowed = select(picked.c.address).select_from(given.join(picked, true())).where(picked.c.allowed)
        statement = lease(self.among_results(address, allowed)).returning(*columns)
        return lambda tx, requests, values: list(starmap(kind, tx.rows(statement, rows=requests, **values)))

    def mover(
        self, jobs: Table, entry: Values, copy: Callable[[Any, Any, Any], Insert], kind: type[R], notable: Notable
    ) -> Mover[R]:
        given = shared_values.completed(arrays.table(entry), entry)
        held = (jobs.c.id == given.c.job, jobs.c.token == given.c.fence, self.among(jobs.c.id, "job"))
        needed = dict.fromkeys([*kind.__struct_fields__, *JOB_COLUMNS, "log"])
        gone = delete(jobs).where(*held).returning(*(jobs.c[name] for name in needed), *given.c).cte("gone")
        # If any job did not move, all that did are read. The first is always read, so no rows means that none moved.
        all_moved = select(func.count() == param("count")).select_from(gone).correlate(None).scalar_subquery()
        read = select(all_moved, *(gone.c[name] for name in kind.__struct_fields__))
        read = read.where(notable(gone.c) | ~all_moved | (gone.c.id == param("first")))
        statement = read.add_cte(copy(gone.c, gone.c, gone).cte("copied"))

        def run(tx: Tx, entries: Sequence[Any]) -> tuple[list[R], list[Any]]:
            varying, shared = shared_values.split(entries)
            lists = {name: varying.get(name, ()) for name in entry}
            rows = tx.rows(statement, count=len(entries), first=entries[0].job, **lists, **shared)
            moved = [kind(*row[1:]) for row in rows]
            return moved, [] if rows and rows[0][0] else left_out(entries, moved)

        return run

    def line_reader(
        self, jobs: Table, line: Callable[[Any, Any], Query], kind: type[R]
    ) -> Callable[[Tx, Sequence[Values]], list[R]]:
        given = self.rows(key=Text, size=BigInteger)
        lines = line(jobs, given.c.key).limit(given.c.size).lateral("line")
        statement = select(*lines.c).select_from(given.join(lines, true()))
        return lambda tx, requests: list(starmap(kind, tx.rows(statement, rows=requests)))

    def tidier(self, jobs: Table) -> Callable[[Tx], None]:
        table = cast(jobs.name, REGCLASS)
        counts = select(func.pg_stat_get_dead_tuples(table), func.pg_stat_get_live_tuples(table))

        def run(tx: Tx) -> None:
            dead, live = tx(counts).one()
            if dead > max(LEAST_DEAD, live // 2) and live < MOST_LIVE:
                # Truncating would need a lock that stops every enqueue.
                tx.connection.exec_driver_sql(f"VACUUM (SKIP_LOCKED, INDEX_CLEANUP true, TRUNCATE false) {jobs.name}")

        return run

    def among_results(self, target: ColumnElement[int], ids: Query) -> ColumnElement[bool]:
        return target == any_(func.array(ids.scalar_subquery()))

    def together(self, *statements: Insert) -> list[Executable]:
        # CTEs that nothing reads are run after the main statement, always in the same order.
        first, *others = statements
        return [first.add_cte(*(other.cte(f"also_{number}") for number, other in enumerate(others)))]
