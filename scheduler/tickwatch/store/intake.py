"""Accept new jobs, in a transaction of the caller's or of our own."""

from collections.abc import Callable, Sequence
from weakref import WeakSet

from sqlalchemy import Connection, select

from tickwatch.errors import KeyHeldError, StorageError
from tickwatch.repository import Meanwhile
from tickwatch.repository.fast_paths import add_one_by_one
from tickwatch.repository.records import Children, NewJob, Receipt
from tickwatch.store import borrowed, commits
from tickwatch.store.admission import Admission
from tickwatch.store.chunks import STATEMENT_BYTES
from tickwatch.store.database import Database, Part
from tickwatch.store.dialects.base import Mode, T
from tickwatch.store.dialects.tx import Tx
from tickwatch.store.exclusive import ExclusiveJobs
from tickwatch.store.inserts import Inserts, fit_one_statement
from tickwatch.store.keys import Keys, key_taken
from tickwatch.store.twins import Twins, joined, twin_name, with_newest_arguments


class _Refused(Exception):
    """The database turned down a statement for several jobs, perhaps because of only one."""


class SqlIntake(Part):
    def __init__(self, db: Database) -> None:
        super().__init__(db)
        self._inserts = Inserts(db)
        self._keys = Keys(db)
        self._twins = Twins(db)
        self._admission = Admission(db)
        self._exclusive = ExclusiveJobs(db)
        # The connections of the store's own transactions, which a replaced intake hands back to this one.
        self.own_connections: WeakSet[Connection] = WeakSet()

    def add(self, job: NewJob, connection: object = None) -> Receipt:
        if job.has_rules and not job.exclusive:
            return self.add_all([job], connection)[0]
        if job.key is None and not job.exclusive:
            return self._write(lambda tx: self._inserts.like(tx, job, [job.args]), connection, self.dialect.insert_mode)
        if connection is None and not job.exclusive and (receipt := self._inserts.with_key(job)):
            return receipt

        def work(tx: Tx) -> Receipt:
            if job.exclusive:
                self._exclusive.lock_task(tx, job.task)
            return self.store(tx, [job], connection is None)[0]

        return self._write(work, connection, "write")

    def add_all(self, jobs: Sequence[NewJob], connection: object = None) -> list[Receipt]:
        one_statement = len(jobs) == 1 and jobs[0].key is None and jobs[0].unique is None
        mode = self.dialect.insert_mode if one_statement else "write"
        return self._write(lambda tx: self.store(tx, jobs, connection is None), connection, mode)

    def add_many(
        self, job: NewJob, args: Sequence[str], connection: object = None, meanwhile: Meanwhile = lambda _: None
    ) -> Receipt:
        if len(args) < self.dialect.copy_from and sum(map(len, args)) < STATEMENT_BYTES:
            return self._write(lambda tx: self._inserts.like(tx, job, args), connection, self.dialect.insert_mode)
        return self._write(lambda tx: self._inserts.in_bulk(tx, job, args, meanwhile), connection, "write")

    def add_each(self, jobs: Sequence[NewJob]) -> list[Receipt | Exception]:
        names = [job.key for job in jobs if job.key is not None]
        names += [twin_name(job.task, job.unique) for job in jobs if job.unique is not None]
        if len(jobs) <= 1 and not names:
            return add_one_by_one(self, jobs)
        mode = self.dialect.insert_mode if not names and fit_one_statement(jobs) else "write"
        try:
            return list(self.db.write(lambda tx: self._store_group(tx, jobs, names), mode))
        # Only a refusal is tried again: after a lost connection or commit, the jobs may be stored already.
        except (_Refused, KeyHeldError) as error:
            if len(jobs) > 1:
                return self.add_each(jobs[: len(jobs) // 2]) + self.add_each(jobs[len(jobs) // 2 :])
            return [error] if isinstance(error, KeyHeldError) else add_one_by_one(self, jobs)
        except StorageError as error:
            return [error] * len(jobs)

    def _store_group(self, tx: Tx, jobs: Sequence[NewJob], names: list[str]) -> list[Receipt]:
        """Store jobs without waiting for a transaction that holds one of their keys, since all would wait."""
        keys = self.t.keys.c
        try:
            if not names:
                return self.store(tx, jobs)
            wanted = select(keys.job_id).where(keys.app == self.db.app, keys.key.in_(names))
            with self.dialect.without_waiting(tx.connection, wanted):
                return self.store(tx, jobs)
        except Exception as error:
            cause = getattr(error, "orig", None)
            if names and cause and self.dialect.is_server and self.dialect.is_lock_timeout(cause):
                raise KeyHeldError(
                    "An open transaction holds this job's key, or a lock that it needs. Nothing was stored. "
                    "Send it again when that transaction has ended."
                ) from None
            if tx.connection.invalidated or (cause and self.dialect.is_contention(cause)):
                raise
            raise _Refused from error

    def after_commit(self, connection: object, callback: Callable[[], None]) -> None:
        commits.after_commit(connection, callback)

    def store(self, tx: Tx, jobs: Sequence[NewJob], own_transaction: bool = True) -> list[Receipt]:
        """Insert jobs, or let them join their twins. The caller has locked the task of each exclusive one."""
        names = {at: twin_name(job.task, job.unique) for at, job in enumerate(jobs) if job.unique is not None}
        if not names:
            return self._insert(tx, jobs)
        twins = self._twins.lock(tx, list(set(names.values())))
        # A request that is repeated with its key must not undo the arguments of a later one.
        taken = self._keys.holders(tx, [key for at in names if (key := jobs[at].key) is not None])
        receipts, new, debounced = {}, dict(enumerate(jobs)), {}
        first_with: dict[str, int] = {}
        for at, name in names.items():
            job = jobs[at]
            if job.key in taken:
                receipts[at] = key_taken(taken[job.key])
            elif name in twins:
                receipts[at] = joined(twins[name].id)
                if job.debounce:
                    debounced[name] = twins[name], job
            elif name in first_with:
                new[first_with[name]] = with_newest_arguments(new[first_with[name]], job)
            else:
                first_with[name] = at
                continue
            del new[at]
        left_keys = self._twins.debounce(tx, list(debounced.values()))
        receipts.update(zip(new, self._insert(tx, list(new.values())), strict=True))
        self._twins.point(tx, {name: receipts[at].ids[0] for name, at in first_with.items() if receipts[at].created})
        # In a caller's transaction, the places that twins gave up are left to the workers' sweep.
        if own_transaction:
            self._admission.admit(tx, left_keys)
        return [receipts.get(at) or joined(receipts[first_with[names[at]]].ids[0]) for at in range(len(jobs))]

    def store_alike(self, tx: Tx, job: NewJob, groups: Sequence[Children]) -> list[Receipt]:
        """Insert children that differ from `job` only in their arguments and in what they get from their parents."""
        if len(groups) == 1 and len(groups[0].args) >= self.dialect.copy_from:
            return [self._inserts.in_bulk(tx, groups[0].job, groups[0].args, lambda _: None)]
        return self._inserts.children(tx, job, groups)

    def _insert(self, tx: Tx, jobs: Sequence[NewJob]) -> list[Receipt]:
        busy = set(self._exclusive.oldest(tx, [job.task for job in jobs if job.exclusive]))
        blocked = []
        for job in jobs:
            blocked.append(job.exclusive and job.task in busy)
            if job.exclusive and not job.deferred:
                busy.add(job.task)
        if len(jobs) == 1 and not jobs[0].has_rules:
            receipts = [self._inserts.like(tx, jobs[0], [jobs[0].args], blocked[0])]
        else:
            receipts = self._inserts.unlike(tx, jobs, blocked)
        wanted = {each.ids[0]: job.key for job, each in zip(jobs, receipts, strict=True) if job.key is not None}
        holders = self._keys.take(tx, wanted)
        return [key_taken(holders[each.ids[0]]) if each.ids[0] in holders else each for each in receipts]

    def _write(self, work: Callable[[Tx], T], connection: object, mode: Mode) -> T:
        if connection is None:
            return self.db.write(work, mode)
        if isinstance(connection, Connection) and connection in self.own_connections:
            # The driver's errors stay as they are here, so that the transaction is repeated after a deadlock.
            return work(Tx(connection))
        return borrowed.within(self.db, connection, work)
