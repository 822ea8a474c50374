"""Small values that the processes of an app share, such as which alerts are firing."""

import secrets
from typing import Any

from sqlalchemy import delete, literal, select, update

from tickwatch.clock import to_datetime
from tickwatch.repository.records import Note
from tickwatch.store.database import Part, reading, writing
from tickwatch.store.dialects.tx import Tx


class SqlNotes(Part):
    @reading
    def read(self, tx: Tx, prefix: str) -> list[Note]:
        n = self.t.notes.c
        notes = select(*n).where(n.app == self.db.app, n.key >= prefix, n.key < prefix + "\U0010ffff").order_by(n.key)
        return [Note(row.key, row.value, row.revision, to_datetime(row.updated_at)) for row in tx(notes)]

    @writing
    def write(self, tx: Tx, key: str, value: str | None, revision: int | None) -> bool:
        notes, n = self.t.notes, self.t.notes.c
        # Random, so that a note that was deleted and made again cannot be taken for the old one.
        changed: dict[str, Any] = {
            "value": literal(value),
            "revision": literal(secrets.randbits(52)),
            "updated_at": self.db.now,
        }
        if revision is None:
            values = {"app": literal(self.db.app), "key": literal(key), **changed}
            row = select(*(each.label(name) for name, each in values.items()))
            return value is not None and tx(self.dialect.upsert(notes, row)).rowcount == 1
        unchanged = (n.app == self.db.app) & (n.key == key) & (n.revision == revision)
        statement = delete(notes) if value is None else update(notes).values(changed)
        return tx(statement.where(unchanged)).rowcount == 1
