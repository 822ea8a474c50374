"""Store new jobs."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from operator import itemgetter
from typing import Any

from msgspec.structs import asdict, replace
from sqlalchemy import (
    BigInteger,
    Executable,
    Insert,
    Row,
    Text,
    case,
    event,
    func,
    insert,
    literal,
    literal_column,
    select,
    true,
)

from tickwatch.clock import Instant
from tickwatch.repository import Meanwhile
from tickwatch.repository.records import NewJob, Receipt
from tickwatch.store import borrowed
from tickwatch.store.chunks import STATEMENT_BYTES, in_chunks
from tickwatch.store.database import Database, Part, Tx
from tickwatch.store.dialects import copying
from tickwatch.store.dialects.base import param
from tickwatch.store.dialects.direct import DirectStatement
from tickwatch.store.keys import Keys
from tickwatch.store.schema import BLOCKED, READY, WAITING, phase

# A batch this small goes in one statement.
FEW, FEW_BYTES = 50, STATEMENT_BYTES // 2

_ID = itemgetter(0)

_NUMBERS = ("priority", "run_at", "delay", "tick", "exclusive", "max_attempts", "blocked")
_TEXTS = ("task", "handler", "queue", "lane", "args", "key", "metadata", "overrides", "trace")
_FIELDS = dict.fromkeys(_NUMBERS, BigInteger) | dict.fromkeys(_TEXTS, Text)


def _parameters() -> dict[str, Any]:
    return {name: param(name, kind) for name, kind in _FIELDS.items()}


class _Refused(Exception):
    """The database turned down a statement for several jobs, perhaps because of only one."""


class SqlIntake(Part):
    def __init__(self, db: Database) -> None:
        super().__init__(db)
        self.keys = Keys(db)

    def add(self, job: NewJob, connection: object = None) -> Receipt:
        def work(tx: Tx) -> Receipt:
            if job.exclusive:
                self.lock_task(tx, job.task)
                [row] = self.insert(tx, [job])
            else:
                [row] = self._execute(tx, self._insert_one, self._values(job))
            owner = row.id if job.key is None else self.keys.take(tx, job.key, row.id)
            return Receipt([owner], row.task_id, row.run_at, row.enqueued_at, created=owner == row.id)

        if connection is not None:
            return borrowed.within(self.db, connection, work)
        if not job.exclusive and (self.db.allows_direct if job.key is None else self.db.allows_direct_steps):
            statement = self._direct_one if job.key is None else self._direct_keyed
            for job_id, task_id, run_at, enqueued_at, _ in self.db.direct(statement, token=0, **self._values(job)):
                return Receipt([job_id], task_id, run_at, enqueued_at)
            # No row means that the key is taken. If its job has been pruned since, the long way tries again.
            if (holder := self.db.read(lambda tx: self.keys.holder(tx, job.key), "peek")) is not None:
                return Receipt([holder], None, 0, 0, created=False)
        one_statement = self.dialect.returning and job.key is None and not job.exclusive
        return self.db.write(work, "plain" if one_statement else "write")

    def add_many(
        self, job: NewJob, args: Sequence[str], connection: object = None, meanwhile: Meanwhile = lambda _: None
    ) -> Receipt:
        def work(tx: Tx) -> Receipt:
            [first] = self._execute(tx, self._insert_one, self._values(replace(job, args=args[0])))
            receipt = partial(Receipt, task_id=first.task_id, run_at=first.run_at, enqueued_at=first.enqueued_at)
            if connection is None and self.db.allows_direct and len(args) >= copying.FEWEST:
                with self.db.driving(tx.connection):
                    driver, jobs = tx.connection.connection, self.t.jobs
                    ids = copying.add_copies(driver, jobs, first.id, args[1:], lambda ids: meanwhile(receipt(ids)))
                return receipt(ids)
            ids, values = [first.id], self._values(job) | {"run_at": first.run_at, "enqueued_at": first.enqueued_at}
            for chunk in in_chunks(args[1:], len):
                if connection is None and self.dialect.one_writer:
                    # Reading the ids back would double the time.
                    tx(self._insert_copies_unread, token=0, lines=chunk, **values)
                    ids += range(ids[-1] + 1, ids[-1] + 1 + len(chunk))
                else:
                    ids += map(_ID, self._execute(tx, self._insert_copies, values | {"lines": chunk}))
            return receipt(ids)

        if connection is not None:
            return borrowed.within(self.db, connection, work)
        if self.dialect.returning and len(args) <= FEW and sum(map(len, args)) < FEW_BYTES:
            # One statement needs no transaction around it, though each row costs three times as much.
            rows = self.db.write(lambda tx: self.insert(tx, [replace(job, args=each) for each in args]), "plain")
            return Receipt(list(map(_ID, rows)), rows[0].task_id, rows[0].run_at, rows[0].enqueued_at)
        return self.db.write(work)

    def add_each(self, jobs: Sequence[NewJob]) -> list[Receipt | Exception]:
        def work(tx: Tx) -> list[Receipt | Exception]:
            try:
                rows = self.insert(tx, jobs)
                owners = self.keys.take_each(
                    tx, {row.id: job.key for job, row in zip(jobs, rows, strict=True) if job.key}
                )
            except Exception as error:
                cause = getattr(error, "orig", None)
                if tx.connection.invalidated or (cause and self.dialect.is_contention(cause)):
                    raise
                raise _Refused from error
            return [
                Receipt([owners.get(job_id, job_id)], task_id, run_at, enqueued_at, created=job_id not in owners)
                for job_id, task_id, run_at, enqueued_at, *_ in rows
            ]

        if len(jobs) > 1:
            # Only a refusal is tried again: after a lost connection or commit, the jobs may be stored already.
            with suppress(_Refused):
                return self.db.write(work)
        receipts: list[Receipt | Exception] = []
        for job in jobs:
            try:
                receipts.append(self.add(job))
            except Exception as error:
                receipts.append(error)
        return receipts

    def after_commit(self, connection: object, callback: Callable[[], None]) -> None:
        event.listen(borrowed.connection_of(connection), "commit", lambda _: callback(), once=True)

    def insert(self, tx: Tx, jobs: Sequence[NewJob], at: Instant | None = None) -> list[Row[*tuple[Any, ...]]]:
        """Insert unlike jobs, as of now or of `at`. The caller has locked the task of each exclusive one."""
        taken = set(self.live_exclusive(tx, [job.task for job in jobs if job.exclusive]))
        given = []
        for job in jobs:
            values = self._values(job, blocked=job.exclusive and job.task in taken)
            given.append({name: value for name, value in values.items() if value is not None})
            if job.exclusive:
                taken.add(job.task)
        chunks = in_chunks(given, lambda values: len(values["args"]) + 400)
        return [row for chunk in chunks for row in self._execute(tx, self._insert_each, {"rows": chunk, "at": at})]

    def lock_task(self, tx: Tx, name: str) -> None:
        """Wait for whoever else is deciding which of this task's exclusive jobs may run."""
        tasks = self.t.tasks
        tx(select(tasks.c.id).where(tasks.c.app == self.db.app, tasks.c.name == name).with_for_update()).all()

    def live_exclusive(self, tx: Tx, tasks: Sequence[str]) -> dict[str, int]:
        """Map each of these tasks that has unfinished exclusive jobs to the oldest."""
        if not tasks:
            return {}
        rows = tx(self._select_exclusive, names=list(set(tasks)))
        return dict(sorted(map(tuple, rows), reverse=True))

    @cached_property
    def _select_exclusive(self) -> Executable:
        j = self.t.jobs.c
        return select(j.task, j.id).where(j.exclusive == true(), j.app == self.db.app, self.dialect.among_names(j.task))

    def _values(self, job: NewJob, blocked: bool = False) -> dict[str, Any]:
        values = asdict(job)
        values.update(lane=self.db.lane(job.handler, job.queue), exclusive=int(job.exclusive), blocked=int(blocked))
        return values

    def _execute(self, tx: Tx, statement: Executable, values: Mapping[str, Any]) -> list[Row[*tuple[Any, ...]]]:
        """Run an insert and return its rows in the order given, which is the order of their ids."""
        if self.dialect.returning:
            return sorted(tx(statement, token=0, **values).all(), key=_ID)
        # Any number will do for a first token, so a random one can find the new rows again.
        token = secrets.randbits(52)
        return list(tx(self._select_new, token=token, first=tx(statement, token=token, **values).lastrowid))

    @cached_property
    def _select_new(self) -> Executable:
        j = self.t.jobs.c
        return select(*self._receipt).where(j.id >= param("first"), j.token == param("token")).order_by(j.id)

    @property
    def _receipt(self) -> list[Any]:
        j = self.t.jobs.c
        return [j.id, j.task_id, j.run_at, j.enqueued_at]

    @cached_property
    def _direct_one(self) -> DirectStatement:
        return DirectStatement(self._insert_one, self.db.engine)

    @cached_property
    def _direct_keyed(self) -> DirectStatement:
        next_id = func.nextval(func.pg_get_serial_sequence(self.t.jobs.name, "id"))
        taken = self.keys.giving(param("key", Text), next_id).returning(self.t.keys.c.job_id).cte("taken")
        return DirectStatement(self._insert_lone(id=taken.c.job_id), self.db.engine)

    @cached_property
    def _insert_one(self) -> Insert:
        return self._insert_lone()

    def _insert_lone(self, **more: Any) -> Insert:
        notification = self.dialect.notification(self.db.app, param("lane", Text))
        return self._insert(_parameters() | more, *self._receipt, notification)

    @cached_property
    def _insert_copies(self) -> Executable:
        statement = self._insert_copies_unread
        return statement.returning(self.t.jobs.c.id) if self.dialect.returning else statement

    @cached_property
    def _insert_copies_unread(self) -> Insert:
        return self._insert(_parameters() | {"args": self.dialect.lines(), "enqueued_at": param("enqueued_at")})

    @cached_property
    def _insert_each(self) -> Executable:
        given: dict[str, Any] = dict(self.dialect.rows(**_FIELDS).c.items())
        given["enqueued_at"] = func.coalesce(param("at"), self.db.now)
        return self._insert(given, *self._receipt, self.dialect.notification(self.db.app))

    def _insert(self, given: dict[str, Any], *returned: Any) -> Insert:
        now = given.get("enqueued_at", self.db.now)
        tasks, app, one = self.t.tasks.c, literal(self.db.app), literal_column("1", BigInteger)
        blocked, delay = given.pop("blocked"), given.pop("delay")
        run_at = func.coalesce(given["run_at"], now + delay)
        values = given | {
            "app": app,
            "task_id": select(tasks.id).where(tasks.app == app, tasks.name == given["task"]).scalar_subquery(),
            "token": param("token"),
            "phase": case((blocked == one, phase(BLOCKED)), (run_at <= now, phase(READY)), else_=phase(WAITING)),
            "run_at": run_at,
            "enqueued_at": now,
            "exclusive": given["exclusive"] == one,
            "attempts": literal_column("0"),
        }
        source = select(*(value.label(name) for name, value in values.items()))
        statement = insert(self.t.jobs).from_select(list(values), source)
        if not (returned and self.dialect.returning):
            return statement
        return statement.returning(*(each for each in returned if each is not None))
