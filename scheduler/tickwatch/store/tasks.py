"""Read and change the stored tasks."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any

import msgspec
from msgspec.structs import asdict, replace
from sqlalchemy import ColumnElement, Executable, Text, bindparam, delete, false, func, insert, select, true, update

from tickwatch.clock import to_instant
from tickwatch.models import Options, Page, Skip, TaskCounts
from tickwatch.repository import Decide
from tickwatch.repository.records import UNREADABLE, TaskChanges, TaskRow
from tickwatch.store import borrowed
from tickwatch.store.database import Database, Part, peeking, reading, writing
from tickwatch.store.dialects.base import Query, param
from tickwatch.store.dialects.tx import Tx

_decode_options = msgspec.json.Decoder(Options).decode
_OWN_COLUMNS = ("cron", "timezone", "group")
_FIELDS = TaskRow.__struct_fields__


@lru_cache(1024)
def _options(text: str, cron: str | None, timezone: str, group: str) -> Options:
    """Decode options. The result is cached because many stored tasks have the same ones."""
    return replace(_decode_options(text), cron=cron, timezone=timezone, group=group)


def read_task(row: Sequence[Any]) -> TaskRow:
    values = dict(zip(_FIELDS, row, strict=False))
    try:
        values["options"] = _options(values["options"], *row[len(_FIELDS) :])
    except msgspec.DecodeError as error:
        values.update(options=UNREADABLE, error=f"The stored options cannot be read: {error}")
    return TaskRow(**values)


class SqlTasks(Part):
    def __init__(self, db: Database, newest_daemon: Callable[[Tx], str | None]) -> None:
        super().__init__(db)
        self._newest_daemon = newest_daemon
        t = self.t.tasks.c
        self.select: Query = select(*(t[name] for name in _FIELDS + _OWN_COLUMNS)).where(t.app == db.app)
        self._current = self.select.where(t.retired_at.is_(None))

    def get(self, task: str | int, connection: object = None) -> TaskRow | None:
        t = self.t.tasks.c
        named = self.select.where(t.name == task if isinstance(task, str) else t.id == task)
        return borrowed.read(self.db, connection, lambda tx: next(iter(self._read(tx, named)), None))

    @reading
    def all(self, tx: Tx) -> list[TaskRow]:
        return self._read(tx, self.select.order_by(self.t.tasks.c.name))

    # Peeking keeps to the index. After many tasks are added, old statistics would make the planner sort them all.
    @peeking
    def page(
        self,
        tx: Tx,
        limit: int,
        after: str | None = None,
        *,
        search: str | None = None,
        group: str | None = None,
        enabled: bool | None = None,
    ) -> Page[TaskRow]:
        t, tasks = self.t.tasks.c, self._current
        if after is not None:
            tasks = tasks.where(t.name > after)
        if search:
            tasks = tasks.where(t.name.icontains(search, autoescape=True))
        if group is not None:
            tasks = tasks.where(t.group == group)
        if enabled is not None:
            tasks = tasks.where(t.disabled_at.is_(None) if enabled else t.disabled_at.is_not(None))
        rows = self._read(tx, tasks.order_by(t.name).limit(limit + 1))
        return Page(rows[:limit], rows[limit - 1].name if len(rows) > limit else None)

    @reading
    def declared(self, tx: Tx) -> list[TaskRow]:
        return self._read(tx, self._current.where(self.t.tasks.c.stored == false()))

    @peeking
    def soonest(self, tx: Tx, limit: int) -> list[TaskRow]:
        due_at = self.t.tasks.c.due_at
        return self._read(tx, self.select.where(due_at.is_not(None)).order_by(due_at).limit(limit))

    @reading
    def groups(self, tx: Tx) -> list[str]:
        return sorted(tx(self._current.with_only_columns(self.t.tasks.c.group).distinct()).scalars())

    @reading
    def counts(self, tx: Tx) -> TaskCounts:
        t = self.t.tasks.c
        counts = self._current.with_only_columns(func.count(), func.count(t.disabled_at), func.count(t.error))
        total, disabled, errors = tx(counts).one()
        return TaskCounts(total=total, enabled=total - disabled, with_errors=errors)

    @peeking
    def revision(self, tx: Tx) -> int:
        return int(tx(self._select_revision).scalar_one())

    @writing
    def change(self, tx: Tx, name: str, decide: Decide) -> TaskChanges:
        tx(self._lock_app).all()
        return self._apply(tx, [read_task(row) for row in tx(self._lock_named, name=name)], decide)

    def sync(self, digest: str, names: Sequence[str], worker: str | None, decide: Decide) -> TaskChanges | None:
        def needed(tx: Tx, app: Executable) -> bool:
            last = tx(app).scalar_one()
            # Any worker may make the first sync, so that a new fleet need not wait for its newest worker.
            return last is None or (last != digest and self._newest_daemon(tx) == worker)

        def work(tx: Tx) -> TaskChanges | None:
            if not needed(tx, self._lock_app):
                return None
            existing = self._read(tx, self.select.where(self.t.tasks.c.stored == false()).with_for_update())
            for name in set(names) - {task.name for task in existing}:
                existing += map(read_task, tx(self._lock_named, name=name))
            changed = [task.name for task in decide(existing, self.db.time(tx)).save if task.id and task.name in names]
            t = self.t.tasks.c
            dependants = self.select.where(t.stored == true(), self.dialect.among_names(t.handler)).with_for_update()
            existing += (
                (read_task(row) for row in tx(dependants, names=changed) if row.name not in names) if changed else ()
            )
            tx(update(self.t.apps).where(self._app).values(digest=digest))
            return self._apply(tx, existing, decide)

        return self.db.write(work) if self.db.read(lambda tx: needed(tx, self._select_digest), "peek") else None

    def add_skips(self, tx: Tx, skips: Sequence[Skip]) -> None:
        rows = [
            asdict(skip)
            | {"app": self.db.app, "first_tick": to_instant(skip.first_tick), "last_tick": to_instant(skip.last_tick)}
            for skip in skips
        ]
        if rows:
            tx.connection.execute(insert(self.t.skips), rows)

    def touch(self, tx: Tx) -> None:
        """Tell every process's cache that a task has changed."""
        tx(self._bump_revision)

    def _apply(self, tx: Tx, existing: list[TaskRow], decide: Decide) -> TaskChanges:
        tasks, changes = self.t.tasks, decide(existing, self.db.time(tx))
        if new := [self._values(task) for task in changes.save if not task.id]:
            tx.connection.execute(insert(tasks), new)
        if changed := [self._values(task) | {"id_": task.id} for task in changes.save if task.id]:
            tx.connection.execute(update(tasks).where(tasks.c.id == bindparam("id_")), changed)
        for task in changes.delete:
            tx(delete(tasks).where(tasks.c.id == task.id))
            tx(delete(self.t.totals).where(self.t.totals.c.app == self.db.app, self.t.totals.c.task == task.name))
        self.add_skips(tx, changes.skips)
        if changes.save or changes.delete:
            self.touch(tx)
        return changes

    def _values(self, task: TaskRow) -> dict[str, Any]:
        values, options = asdict(task), asdict(task.options)
        del values["id"]
        values.update({name: options.pop(name) for name in _OWN_COLUMNS})
        return values | {
            "app": self.db.app,
            "revision": task.revision + 1,
            "options": msgspec.json.encode(options).decode(),
        }

    def _read(self, tx: Tx, statement: Executable) -> list[TaskRow]:
        return [read_task(row) for row in tx(statement).all()]

    @property
    def _app(self) -> ColumnElement[bool]:
        return self.t.apps.c.app == self.db.app

    @cached_property
    def _select_revision(self) -> Executable:
        return select(self.t.apps.c.revision).where(self._app)

    @cached_property
    def _select_digest(self) -> Query:
        return select(self.t.apps.c.digest).where(self._app)

    @cached_property
    def _lock_app(self) -> Executable:
        return self._select_digest.with_for_update()

    @cached_property
    def _lock_named(self) -> Executable:
        return self.select.where(self.t.tasks.c.name == param("name", Text)).with_for_update()

    @cached_property
    def _bump_revision(self) -> Executable:
        return update(self.t.apps).where(self._app).values(revision=self.t.apps.c.revision + 1)
