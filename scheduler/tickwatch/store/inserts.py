"""The statement that makes the rows of new jobs. It reads either many like jobs, or a list of unlike ones."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import islice
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict
from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Executable,
    Insert,
    Text,
    case,
    func,
    insert,
    literal,
    literal_column,
    select,
)

from tickwatch.repository.records import Children, NewJob, Receipt
from tickwatch.store.chunks import in_chunks
from tickwatch.store.database import Database, Part
from tickwatch.store.dialects.base import param
from tickwatch.store.dialects.queue import Copier, Inserter
from tickwatch.store.dialects.tx import Tx
from tickwatch.store.keys import Keys, key_taken
from tickwatch.store.schema import ASIDE, BLOCKED, DEFERRED, HELD, READY, UNPLACED, WAITING, phase

_NUMBERS = ("priority", "run_at", "enqueued_at", "delay", "tick", "exclusive", "max_attempts", "blocked", "parent_id")
_TEXTS = ("task", "handler", "queue", "lane", "args", "key", "metadata", "overrides", "trace", "parent_keys")
_FIELDS = dict.fromkeys(_NUMBERS, BigInteger) | dict.fromkeys(_TEXTS, Text)
# Only the statement for jobs with rules has these, so that other jobs do not pay for them.
_FLAGS = ("backfill", "deferred", "held_up")
_RULES = dict.fromkeys(("key_limit", "debounce", "expires", "follows", *_FLAGS), BigInteger) | dict.fromkeys(
    ("concurrency_key", "unique"), Text
)


class _Child(Struct, omit_defaults=True, gc=False):
    args: str
    parent_id: int | None
    parent_keys: str | None = None
    trace: str | None = None


def fit_one_statement(jobs: Sequence[NewJob]) -> bool:
    """Say whether `unlike` stores these jobs with one statement."""
    return len(next(in_chunks(jobs, _size))) == len(jobs)


def _size(job: NewJob) -> int:
    return len(job.args) + 400


def _mark_followers(jobs: Sequence[NewJob], given: Sequence[dict[str, Any]]) -> None:
    """Mark the jobs that can be held at once, because an earlier one of the batch will draw a worker to their key.

    Workers would otherwise have to hold a flood on one key job by job, before they came to any later job.
    """
    leading = set()
    for job, values in zip(jobs, given, strict=True):
        # A job that has a key or is exclusive may turn out not to be stored, or not to be due.
        if job.concurrency_key is not None and job.key is None and not job.exclusive:
            start = job.concurrency_key, job.run_at, job.delay, job.debounce
            values["follows"] = int(start in leading)
            leading.add(start)


class Inserts(Part):
    """With `task_ids_given`, the statements take each job's `task_id` as a value, and do not read the tasks table."""

    def __init__(self, db: Database, task_ids_given: bool = False) -> None:
        super().__init__(db)
        self._task_ids_given = task_ids_given
        self._fields = _FIELDS | ({"task_id": BigInteger} if task_ids_given else {})

    def like(self, tx: Tx, job: NewJob, args: Sequence[str], blocked: bool = False) -> Receipt:
        """Insert a copy of `job` for each of `args`, with one statement."""
        values = self._values(job, blocked)
        statements = self._statements_for(tx, [values])
        if len(args) == 1:
            rows = statements._one(tx, values | {"args": args[0]})
        else:
            rows = statements._like(tx, values | {"lines": args})
        return Receipt([row[0] for row in rows], *rows[0][1:4])

    def in_bulk(self, tx: Tx, job: NewJob, args: Sequence[str], meanwhile: Callable[[Receipt], object]) -> Receipt:
        """Like `like`, for any number of jobs, inside a transaction."""
        first = self.like(tx, job, args[:1])

        def receipt(ids: list[int]) -> Receipt:
            return Receipt(ids, first.task_id, first.run_at, first.enqueued_at)

        values = self._values(job, False) | {"run_at": first.run_at, "enqueued_at": first.enqueued_at}
        copier = self._statements_for(tx, [values])._copier
        return receipt(copier(tx, first.ids[0], values, args[1:], lambda ids: meanwhile(receipt(ids))))

    def unlike(self, tx: Tx, jobs: Sequence[NewJob], blocked: Sequence[bool]) -> list[Receipt]:
        given = [
            {name: value for name, value in values.items() if value is not None}
            for values in map(self._values, jobs, blocked)
        ]
        statements = self._statements_for(tx, given)
        run = statements._unlike
        if any(job.has_rules for job in jobs):
            run = statements._with_rules
            _mark_followers(jobs, given)
            for values in given:
                values.update({flag: 1 for flag in _FLAGS if values.pop(flag)})
        rows = iter(given)
        chunks = [list(islice(rows, len(some))) for some in in_chunks(jobs, _size)]
        return [Receipt([row[0]], *row[1:4]) for chunk in chunks for row in run(tx, {"rows": chunk})]

    def children(self, tx: Tx, job: NewJob, groups: Sequence[Children]) -> list[Receipt]:
        """Like `like`, for the children of any number of parents. Returns a receipt for each group."""
        given = [
            _Child(args, each.job.parent_id, each.job.parent_keys, each.job.trace)
            for each in groups
            for args in each.args
        ]
        values = self._values(job, False)
        chunks = in_chunks(given, lambda child: len(child.args) + 100)
        rows = iter([row for chunk in chunks for row in self._children(tx, values | {"rows": chunk})])
        stored = [list(islice(rows, len(group.args))) for group in groups]
        return [Receipt([row[0] for row in own], *own[0][1:4]) for own in stored]

    def with_key(self, job: NewJob) -> Receipt | None:
        """Take a job's key and insert the job with one statement. None if the general way must be taken."""
        if (run := self._with_key) is None:
            return None
        rows = self.db.write(lambda tx: run(tx, self._values(job, False) | {"lines": [job.args]}), "step")
        if rows:
            return Receipt([rows[0][0]], *rows[0][1:4])
        # The key was taken, but its job may have been pruned since.
        holder = self.db.read(lambda tx: self._keys.holder(tx, job.key), "peek")
        return None if holder is None else key_taken(holder)

    def _statements_for(self, tx: Tx, jobs: Sequence[dict[str, Any]]) -> "Inserts":
        """Choose statements that lock no task, since a caller's transaction may stay open for long."""
        if not tx.inserts_lock_reads:
            return self
        names = list({values["task"] for values in jobs})
        ids: dict[str, int] = dict(tx.rows(self._select_task_ids, names=names))
        for values in jobs:
            values["task_id"] = ids.get(values["task"])
        return self._with_task_ids

    def _values(self, job: NewJob, blocked: bool) -> dict[str, Any]:
        values = asdict(job)
        values.update(lane=self.db.lane(job.handler, job.queue), exclusive=int(job.exclusive), blocked=int(blocked))
        return values

    @cached_property
    def _keys(self) -> Keys:
        return Keys(self.db)

    @cached_property
    def _with_task_ids(self) -> "Inserts":
        return Inserts(self.db, task_ids_given=True)

    @cached_property
    def _select_task_ids(self) -> Executable:
        t = self.t.tasks.c
        return select(t.name, t.id).where(t.app == self.db.app, self.dialect.among_names(t.name))

    @cached_property
    def _like(self) -> Inserter:
        return self._inserter(self._from_parameters(), param("lane", Text))

    @cached_property
    def _one(self) -> Inserter:
        return self._inserter(self._from_parameters(args=param("args", Text)), param("lane", Text))

    @cached_property
    def _copier(self) -> Copier:
        return self.dialect.copier(self._from_parameters())

    @cached_property
    def _unlike(self) -> Inserter:
        return self._inserter(self._statement(dict(self.dialect.rows(**self._fields).c.items())), None)

    @cached_property
    def _children(self) -> Inserter:
        given = self.dialect.rows(args=Text, parent_id=BigInteger, parent_keys=Text, trace=Text).c
        return self._inserter(self._from_parameters(**dict(given.items())), None)

    @cached_property
    def _with_rules(self) -> Inserter:
        return self._inserter(self._statement(dict(self.dialect.rows(**self._fields, **_RULES).c.items())), None)

    @cached_property
    def _with_key(self) -> Inserter | None:
        statement = self.dialect.insert_with_key(
            self.t.jobs,
            lambda job_id: self._keys.giving(param("key", Text), job_id),
            lambda job_id: self._from_parameters(id=job_id),
        )
        return None if statement is None else self._inserter(statement, param("lane", Text))

    def _inserter(self, statement: Insert, lane: Any) -> Inserter:
        j, notification = self.t.jobs.c, self.dialect.notification(self.db.app, lane)
        return self.dialect.inserter(statement, (j.id, j.task_id, j.run_at, j.enqueued_at), notification)

    def _from_parameters(self, **more: Any) -> Insert:
        shared = {name: param(name, kind) for name, kind in self._fields.items()}
        return self._statement(shared | {"args": self.dialect.lines()} | more)

    def _statement(self, given: dict[str, Any]) -> Insert:
        now = func.coalesce(given["enqueued_at"], self.db.now)
        tasks, app, one = self.t.tasks.c, literal(self.db.app), literal_column("1", BigInteger)
        blocked, delay = given.pop("blocked"), given.pop("delay")
        run_at: ColumnElement[int] = func.coalesce(given["run_at"], now + delay)
        phases = [(blocked == one, phase(BLOCKED))]
        if "expires" in given:
            key, debounce = given["concurrency_key"], given.pop("debounce")
            run_at = case((debounce > 0, self.dialect.greatest(run_at, now + debounce)), else_=run_at)
            deferred = given.pop("deferred") == one
            given |= {flag: given[flag] == one for flag in ("backfill", "held_up")}
            phases = [
                (deferred, phase(DEFERRED)),
                *phases,
                ((given.pop("follows") == one) & (run_at <= now), phase(HELD)),
                (key.is_not(None), phase(WAITING)),
            ]
            given["unique_text"] = given.pop("unique")
            given["place"] = case((key.is_not(None), case((deferred, ASIDE), else_=UNPLACED)))
            given["expires_at"] = run_at + given["expires"]
        if not self._task_ids_given:
            given["task_id"] = select(tasks.id).where(tasks.app == app, tasks.name == given["task"]).scalar_subquery()
        values = given | {
            "app": app,
            "token": param("token"),
            "phase": case(*phases, (run_at <= now, phase(READY)), else_=phase(WAITING)),
            "run_at": run_at,
            "enqueued_at": now,
            "exclusive": given["exclusive"] == one,
            "attempts": literal_column("0"),
        }
        source = select(*(value.label(name) for name, value in values.items()))
        return insert(self.t.jobs).from_select(list(values), source)
