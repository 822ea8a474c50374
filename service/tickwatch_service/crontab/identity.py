"""Give each crontab line the task that it had before, on every node and after any edit of the file."""

import logging
import os
from collections.abc import Collection, Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path

from msgspec.structs import replace as changed

from tickwatch import Scheduler
from tickwatch.models import TaskInfo
from tickwatch_service.crontab.entries import Entry, locate
from tickwatch_service.crontab.ledger import Ledger, Record
from tickwatch_service.crontab.matching import match_lines
from tickwatch_service.crontab.names import FreeNames, default_name
from tickwatch_service.crontab.upgrade import file_of, match_released

logger = logging.getLogger("tickwatch")

LEDGER = "crontab.ledger"
# Maps each name that a line has given up to the one that it has now. It is small, so that nodes can poll it.
RENAMED = "crontab.renamed"
# How many of a line's earlier commands are remembered.
_MOST_FORMER = 10


def identify(app: Scheduler, entries: Sequence[Entry], paths: Collection[Path], taken: Collection[str]) -> list[Entry]:
    """Return the entries under their stored names. `taken` has the names of the app's other tasks."""
    while True:
        ledger, revision = app.notes.read(LEDGER, Ledger)
        if ledger.unfinished:
            _carry_out(app, ledger)
            app.notes.write(LEDGER, Ledger(ledger.key, ledger.records), revision)
            continue
        plan = _Plan(ledger, entries, app.tasks.names.declared(), {*taken, *renamed(app)}, paths)
        if plan.ledger != ledger and not app.notes.write(LEDGER, plan.ledger, revision):
            continue  # Another node was first, and its decisions stand.
        for notice in plan.notices:
            logger.warning("%s", notice)
        if not plan.ledger.unfinished:
            return plan.entries


def renamed(app: Scheduler) -> dict[str, str]:
    return app.notes.read(RENAMED, dict[str, str])[0]


def _carry_out(app: Scheduler, ledger: Ledger) -> None:
    """Make the changes that the ledger has decided. Making one twice does no harm."""
    for old, new in ledger.to_rename.items():
        app.tasks.names.rename(old, new)
    for name in ledger.to_disable:
        app.tasks.names.start_disabled(name)
    app.tasks.names.retire(ledger.to_retire)
    while moves := ledger.to_rename:
        known, revision = app.notes.read(RENAMED, dict[str, str])
        followed = {old: moves.get(new, new) for old, new in known.items()} | moves
        if app.notes.write(RENAMED, followed, revision):
            return


class _Plan:
    """The names for a set of lines, and the ledger that records them. Nothing is read or written here."""

    def __init__(
        self, old: Ledger, entries: Sequence[Entry], tasks: list[TaskInfo], taken: set[str], paths: Collection[Path]
    ) -> None:
        self.ledger = Ledger(old.key, copy(old.records))
        self.entries: list[Entry] = []
        self.notices: list[str] = []
        self._disabled = {task.name for task in tasks if not task.enabled}
        lines = [old.line_of(entry) for entry in entries]
        found = match_lines(lines, [entry.chosen_name for entry in entries], old.records, self._disabled)
        new = {index: entry for index, entry in enumerate(entries) if index not in found.names}
        released = match_released(new, (task for task in tasks if task.name not in old.records))
        self._had = found.names | released.names
        self._held = {*old.records, *released.names.values(), *taken}
        self._stored = {task.name for task in tasks}
        self._free = FreeNames([*self._held, *self._stored, *(entry.chosen_name for entry in entries)])
        self._mark_gone({os.path.abspath(path) for path in paths})
        for index, entry in enumerate(entries):
            name = self._name(entry, self._had.get(index), upgraded=index in released.names)
            before = self.ledger.records.pop(self._had.get(index, ""), Record(lines[index]))
            former = dict.fromkeys((*before.former, before.line.command))
            former.pop(lines[index].command, None)
            self.ledger.records[name] = Record(lines[index], former=tuple(former)[-_MOST_FORMER:])
            self.entries.append(replace(entry, name=name))
            doubt = found.doubts.get(index) or released.doubts.get(index)
            if doubt and self._had.get(index) not in self._disabled:
                self.ledger.to_disable.append(name)
                text = f"{name!r} is disabled, since this line may be the one that was disabled as {doubt!r}."
                self._notice(entry, f"{text} If it is not, run `tickwatch enable {name}`.")

        # A task of release 0.1 has no source, so no worker would take it for its own and retire it.
        files = {path.name for path in (*paths, *(entry.file for entry in entries))}
        kept = {*self._held, *self.ledger.records}
        current = (task for task in tasks if not (task.retired or task.origin or task.name in kept))
        self.ledger.to_retire += [task.name for task in current if file_of(task) in files]
        self.notices += [
            f"Task {name!r} is retired with its history: no crontab line is known to be the one that it was."
            for name in self.ledger.to_retire
        ]

    def _mark_gone(self, paths: set[str]) -> None:
        for name, record in self.ledger.records.items():
            if record.line.file in paths or os.path.dirname(record.line.file) in paths:
                self.ledger.records[name] = changed(record, present=False)

    def _name(self, entry: Entry, had: str | None, *, upgraded: bool) -> str:
        chosen, base = entry.chosen_name, default_name(entry)
        if had and had == chosen:
            return had
        if chosen and chosen not in self._held and not (had and chosen in self._stored):
            name = chosen
        elif had and not (upgraded and had != base and had.rpartition(":")[0] != base):
            name = had
        else:
            name = self._free.take(base)
        if chosen and name != chosen:
            text = f"The name {chosen!r} has belonged to another task, so this line is {name!r}."
            self._notice(entry, f"{text} Choose a name that has not been used.")
        if had and had != name:
            self.ledger.to_rename[had] = name
            if not upgraded and had in self._stored:
                # A node that has yet to hear of the new name would otherwise store the old one again, and run it.
                self.ledger.to_disable.append(had)
            state = ", and is still disabled" if had in self._disabled else ""
            self._notice(entry, f"The task {had!r} is now named {name!r}{state}.")
        return name

    def _notice(self, entry: Entry, text: str) -> None:
        self.notices.append(locate(entry.file, entry.line, text))
