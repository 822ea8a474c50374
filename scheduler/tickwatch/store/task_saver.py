"""Write the rows of many tasks with one statement."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import msgspec
from msgspec.structs import asdict
from sqlalchemy import BigInteger, Boolean, Executable, Integer, Subquery, Text, insert, literal, select, update

from tickwatch.models import Options
from tickwatch.repository.records import TaskRow
from tickwatch.store.chunks import in_chunks
from tickwatch.store.database import Part
from tickwatch.store.dialects.tx import Tx

# The options that have columns of their own, and are left out of the JSON.
OWN_COLUMNS = ("cron", "timezone", "group")
_COLUMNS = TaskRow.__struct_fields__ + OWN_COLUMNS


def _values(task: TaskRow) -> dict[str, Any]:
    values = asdict(task) | _option_columns(task.options)
    return {name: +value if isinstance(value, bool) else value for name, value in values.items() if value is not None}


def _option_columns(options: Options) -> dict[str, Any]:
    rest = asdict(options)
    return {name: rest.pop(name) for name in OWN_COLUMNS} | {"options": msgspec.json.encode(rest).decode()}


class TaskSaver(Part):
    def save(self, tx: Tx, tasks: Sequence[TaskRow]) -> None:
        """Insert the tasks that have no id, and update the others."""
        for statement, is_new in ((self._insert, True), (self._update, False)):
            rows = [_values(task) for task in tasks if (not task.id) == is_new]
            for chunk in in_chunks(rows, lambda row: 2 * len(row["args"]) + len(row["description"]) + 1_000):
                tx(statement, rows=chunk, ids=[row["id"] for row in chunk])

    @cached_property
    def _given(self) -> Subquery:
        t = self.t.tasks.c
        numbers = {name for name in _COLUMNS if isinstance(t[name].type, Integer | Boolean)}
        return self.dialect.rows(**{name: BigInteger if name in numbers else Text for name in _COLUMNS})

    def _assignments(self) -> dict[str, Any]:
        t, given = self.t.tasks.c, self._given.c
        values = {name: given[name] == 1 if isinstance(t[name].type, Boolean) else given[name] for name in _COLUMNS}
        del values["id"]
        return values | {"revision": given.revision + 1}

    @cached_property
    def _insert(self) -> Executable:
        values = self._assignments() | {"app": literal(self.db.app)}
        return insert(self.t.tasks).from_select(list(values), select(*(v.label(name) for name, v in values.items())))

    @cached_property
    def _update(self) -> Executable:
        joined = self.dialect.joined(self.t.tasks.c.id, self._given.c.id)
        return update(self.t.tasks).where(joined).values(self._assignments())
