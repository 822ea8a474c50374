"""Read and change the stored tasks."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from typing import Any

import msgspec
from msgspec.structs import asdict, replace
from sqlalchemy import ColumnElement, Executable, delete, false, func, insert, select, update

from tickwatch.clock import to_instant
from tickwatch.models import Options, Page, Skip, TaskCounts
from tickwatch.repository import Decide
from tickwatch.repository.hours import Hours
from tickwatch.repository.records import UNREADABLE, Maintenance, TaskChanges, TaskRow
from tickwatch.scheduling.unplanned import with_maintenance
from tickwatch.store import borrowed
from tickwatch.store.clock import SqlClock
from tickwatch.store.database import Database, Part, peeking, reading, writing
from tickwatch.store.dialects.base import Query
from tickwatch.store.dialects.tx import Tx
from tickwatch.store.hours import SqlHours
from tickwatch.store.renames import Renames
from tickwatch.store.task_ids import TaskIds
from tickwatch.store.task_saver import OWN_COLUMNS, TaskSaver

_decode_options = msgspec.json.Decoder(Options).decode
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


def _contains(name: ColumnElement[str], search: str) -> ColumnElement[bool]:
    """Match in any case. SQLite and PostgreSQL fold only ASCII here, so other letters are spelled out in each case."""
    if search.isascii():
        return name.icontains(search, autoescape=True)
    spellings = ({each, each.lower(), each.upper(), each.upper().lower()} for each in search)
    return name.regexp_match("".join(f"({'|'.join(map(re.escape, sorted(each)))})" for each in spellings))


class SqlTasks(Part):
    def __init__(self, db: Database) -> None:
        super().__init__(db)
        self._clock = SqlClock(db)
        self._ids = TaskIds(db)
        self._saver = TaskSaver(db)
        self._hours = SqlHours(db)
        t = self.t.tasks.c
        self.select: Query = select(*(t[name] for name in _FIELDS + OWN_COLUMNS)).where(t.app == db.app)
        self._current = self.select.where(t.retired_at.is_(None))

    def get(self, task: str | int, connection: object = None) -> TaskRow | None:
        t = self.t.tasks.c
        named = self.select.where(t.name == task if isinstance(task, str) else t.id == task)

        def work(tx: Tx) -> TaskRow | None:
            found = self._read(tx, named) or [
                row for row in self._read(tx, self._select_with_aliases) if task in row.options.aliases
            ]
            return found[0] if found else None

        return borrowed.read(self.db, connection, work)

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
        with_retired: bool = False,
    ) -> Page[TaskRow]:
        t, tasks = self.t.tasks.c, self.select if with_retired else self._current
        if after is not None:
            tasks = tasks.where(t.name > after)
        if search:
            tasks = tasks.where(_contains(t.name, search))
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
    def change(self, tx: Tx, names: Sequence[str], decide: Decide) -> TaskChanges:
        # Waiting for a task must not hold the app's row, which every pass of every scheduler writes.
        existing = self._named(tx, self._lock_by_ids, names)
        now = self._clock.note(tx)
        # Tasks are added only under the lock on the app's row, so any that was added meanwhile shows now.
        if len(existing) < len(names):
            existing = self._named(tx, self._lock_by_ids, names)
        return self._save_decided(tx, decide(existing, now), existing)

    def inherit(self, limit: int, decide: Decide) -> TaskChanges | None:
        def work(tx: Tx) -> TaskChanges:
            tasks = self.lock_after(tx, after, limit)
            now = self._clock.note(tx)
            if tx(self._select_inherit_after).scalar_one() != after:
                # Another process did this batch, or a deploy has begun the work again.
                return TaskChanges()
            handlers = {task.handler for task in tasks} - {task.name for task in tasks}
            self._set_inherit_after(tx, tasks[-1].name if len(tasks) == limit else None)
            changes = decide(tasks + self._named(tx, self._select_by_ids, handlers), now)
            return self._save_decided(tx, changes, tasks)

        after = self.db.read(lambda tx: tx(self._select_inherit_after).scalar_one(), "peek")
        return None if after is None else self.db.write(work)

    def rename(self, old: str, new: str) -> bool:
        def rename_task(tx: Tx) -> None:
            if renames.rename_task(tx, old, new):
                self.touch(tx)
            renames.move_totals(tx, old, new)

        def move_batch(tx: Tx) -> bool:
            if not (more := renames.move_batch(tx, old, new)):
                self.touch(tx)
                self.db.notify(tx)
            return more

        renames = Renames(self.db)
        self.db.write(rename_task)
        return self.db.write(move_batch)

    @peeking
    def has_leftovers(self, tx: Tx, name: str) -> bool:
        return Renames(self.db).has_leftovers(tx, name)

    def lock_after(self, tx: Tx, name: str, limit: int) -> list[TaskRow]:
        """Lock the next tasks by name, retired ones included."""
        t = self.t.tasks.c
        return self._read(tx, self.select.where(t.name > name).order_by(t.name).limit(limit).with_for_update())

    def add_skips(self, tx: Tx, skips: Sequence[Skip]) -> None:
        rows = [
            asdict(skip)
            | {"app": self.db.app, "first_tick": to_instant(skip.first_tick), "last_tick": to_instant(skip.last_tick)}
            for skip in skips
        ]
        if rows:
            tx.connection.execute(insert(self.t.skips), rows)
            spans = ((row["task"], row["first_tick"], row["last_tick"]) for row in rows)
            self._hours.add(tx, Hours().add_skips(spans).in_order())

    def touch(self, tx: Tx) -> None:
        """Tell every process's cache that a task has changed."""
        tx(self._bump_revision)

    def save(self, tx: Tx, changes: TaskChanges) -> TaskChanges:
        """Store changes to tasks that the caller has locked."""
        self._saver.save(tx, changes.save)
        for task in changes.delete:
            tx(delete(self.t.tasks).where(self.t.tasks.c.id == task.id))
            tx(delete(self.t.totals).where(self.t.totals.c.app == self.db.app, self.t.totals.c.task == task.name))
        self.add_skips(tx, changes.skips)
        if changes.inherit:
            self._set_inherit_after(tx, "")
        if changes.save or changes.delete:
            self.touch(tx)
        return changes

    def _save_decided(self, tx: Tx, changes: TaskChanges, before: Sequence[TaskRow]) -> TaskChanges:
        if any(skip.reason == "missed" for skip in changes.skips):
            a = self.t.apps.c
            window = Maintenance(*tx(select(a.maintenance_since, a.maintenance_until).where(self._app)).one())
            changes = replace(changes, skips=with_maintenance(changes.skips, before, window))
        return self.save(tx, changes)

    def _set_inherit_after(self, tx: Tx, name: str | None) -> None:
        tx(update(self.t.apps).where(self._app).values(inherit_after=name))

    def _named(self, tx: Tx, by_ids: Executable, names: Iterable[str]) -> list[TaskRow]:
        ids = self._ids.of(tx, names)
        return self._read(tx, by_ids, ids=ids) if ids else []

    def _read(self, tx: Tx, statement: Executable, **values: Any) -> list[TaskRow]:
        return [read_task(row) for row in tx(statement, **values).all()]

    @property
    def _app(self) -> ColumnElement[bool]:
        return self.t.apps.c.app == self.db.app

    @cached_property
    def _select_with_aliases(self) -> Executable:
        t = self.t.tasks.c
        return self._current.where(t.stored == false(), t.options.contains('"aliases":["'))

    @cached_property
    def _select_revision(self) -> Executable:
        return select(self.t.apps.c.revision).where(self._app)

    @cached_property
    def _select_inherit_after(self) -> Executable:
        return select(self.t.apps.c.inherit_after).where(self._app)

    @cached_property
    def _select_by_ids(self) -> Query:
        # Without the app, so that no planner prefers the index of names.
        return select(*self.select.selected_columns).where(self.dialect.among(self.t.tasks.c.id))

    @cached_property
    def _lock_by_ids(self) -> Executable:
        return self._select_by_ids.order_by(self.t.tasks.c.id).with_for_update()

    @cached_property
    def _bump_revision(self) -> Executable:
        return update(self.t.apps).where(self._app).values(revision=self.t.apps.c.revision + 1)
