"""Accept new jobs, in a transaction of the caller's or of our own."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from weakref import WeakSet

from sqlalchemy import Connection

from tickwatch.repository import Meanwhile
from tickwatch.repository.fast_paths import add_one_by_one
from tickwatch.repository.records import NewJob, Receipt
from tickwatch.store import borrowed, commits
from tickwatch.store.chunks import STATEMENT_BYTES
from tickwatch.store.database import Database, Part
from tickwatch.store.dialects.base import Mode
from tickwatch.store.dialects.tx import Tx
from tickwatch.store.exclusive import ExclusiveJobs
from tickwatch.store.inserts import Inserts
from tickwatch.store.keys import Keys, key_taken


class _Refused(Exception):
    """The database turned down a statement for several jobs, perhaps because of only one."""


class SqlIntake(Part):
    def __init__(self, db: Database) -> None:
        super().__init__(db)
        self._inserts = Inserts(db)
        self._keys = Keys(db)
        self._exclusive = ExclusiveJobs(db)
        # The connections of the store's own transactions, which a replaced intake hands back to this one.
        self.own_connections: WeakSet[Connection] = WeakSet()

    def add(self, job: NewJob, connection: object = None) -> Receipt:
        if job.key is None and not job.exclusive:
            return self._write(lambda tx: self._inserts.like(tx, job, [job.args]), connection, self.dialect.insert_mode)
        if connection is None and not job.exclusive and (receipt := self._inserts.with_key(job)):
            return receipt

        def work(tx: Tx) -> Receipt:
            if job.exclusive:
                self._exclusive.lock_task(tx, job.task)
            return self.store(tx, [job])[0]

        return self._write(work, connection, "write")

    def add_many(
        self, job: NewJob, args: Sequence[str], connection: object = None, meanwhile: Meanwhile = lambda _: None
    ) -> Receipt:
        if len(args) < self.dialect.copy_from and sum(map(len, args)) < STATEMENT_BYTES:
            return self._write(lambda tx: self._inserts.like(tx, job, args), connection, self.dialect.insert_mode)
        return self._write(lambda tx: self._inserts.in_bulk(tx, job, args, meanwhile), connection, "write")

    def add_each(self, jobs: Sequence[NewJob]) -> list[Receipt | Exception]:
        def work(tx: Tx) -> list[Receipt | Exception]:
            try:
                return list(self.store(tx, jobs))
            except Exception as error:
                cause = getattr(error, "orig", None)
                if tx.connection.invalidated or (cause and self.dialect.is_contention(cause)):
                    raise
                raise _Refused from error

        if len(jobs) > 1:
            # Only a refusal is tried again: after a lost connection or commit, the jobs may be stored already.
            with suppress(_Refused):
                return self.db.write(work)
        return add_one_by_one(self, jobs)

    def after_commit(self, connection: object, callback: Callable[[], None]) -> None:
        commits.after_commit(borrowed.connection_of(connection), callback)

    def store(self, tx: Tx, jobs: Sequence[NewJob]) -> list[Receipt]:
        """Insert jobs and give them their keys. The caller has locked the task of each exclusive one."""
        busy = set(self._exclusive.oldest(tx, [job.task for job in jobs if job.exclusive]))
        blocked = []
        for job in jobs:
            blocked.append(job.exclusive and job.task in busy)
            if job.exclusive:
                busy.add(job.task)
        if len(jobs) == 1:
            receipts = [self._inserts.like(tx, jobs[0], [jobs[0].args], blocked[0])]
        else:
            receipts = self._inserts.unlike(tx, jobs, blocked)
        wanted = {each.ids[0]: job.key for job, each in zip(jobs, receipts, strict=True) if job.key is not None}
        holders = self._keys.take(tx, wanted)
        return [key_taken(holders[each.ids[0]]) if each.ids[0] in holders else each for each in receipts]

    def _write(self, work: Callable[[Tx], Receipt], connection: object, mode: Mode) -> Receipt:
        if connection is None:
            return self.db.write(work, mode)
        if isinstance(connection, Connection) and connection in self.own_connections:
            # The driver's errors stay as they are here, so that the transaction is repeated after a deadlock.
            return work(Tx(connection))
        return borrowed.within(self.db, connection, work)
