"""Programs that migrate the database at a URL, with steps added for a test: `python migrating.py PROGRAM URL`."""

import os
import signal
import sys
import time
import traceback
from pathlib import Path

from sqlalchemy import Engine, event, func, text, update

from tickwatch.store import SqlRepository
from tickwatch.store.migrations import steps
from tickwatch.store.migrations.versions import MIGRATIONS
from tickwatch.store.schema import VERSION


def _count_once(target, batch):
    history = target.tables.history
    target.connection.execute(update(history).where(batch).values(priority=history.c.priority + 1))


EVERY_KIND = [
    steps.DropIndex("history", "history_unsuccessful"),
    steps.CreateIndex("history", "history_unsuccessful"),
    steps.DropColumn("jobs", "log"),
    steps.AddColumn("jobs", "log"),
    steps.CreateTable("notes"),
    steps.SetStorageOptions(),
    steps.Backfill("history", _count_once, size=2),
]


def _start(work):
    if pid := os.fork():
        return pid
    try:
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _status(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def killed(url):
    """Start one process after another. Each is killed after the first change or commit that none has died at yet."""
    MIGRATIONS[VERSION] += EVERY_KIND
    deaths, change = Path("deaths"), None
    deaths.touch()

    @event.listens_for(Engine, "after_cursor_execute")
    def die(connection, cursor, statement, parameters, *_):
        nonlocal change
        verb = statement.split()[0]
        if verb in ("ALTER", "CREATE", "DROP", "UPDATE", "INSERT", "DELETE"):
            change = repr((statement, parameters))
        elif verb != "COMMIT":
            return
        if (point := f"{verb} {change}\n") not in deaths.read_text():
            deaths.write_text(deaths.read_text() + point)
            os.kill(os.getpid(), signal.SIGKILL)

    # Made here, so that the driver is imported only once.
    repository = SqlRepository(url)
    while (status := _status(_start(repository.migrate))) == -signal.SIGKILL:
        pass
    return status


class _Slow(steps.Step):
    def __init__(self, seconds):
        self.seconds = seconds

    def apply(self, target, after):
        os.write(1, b"slow step\n")
        name = target.connection.dialect.name
        if name != "sqlite":
            target.connection.scalar((func.pg_sleep if name == "postgresql" else func.sleep)(self.seconds).select())
        # Opens a transaction on MariaDB too, for the idle time to count against.
        target.connection.execute(text("UPDATE tickwatch_apps SET revision = revision + 1"))
        time.sleep(self.seconds)


def together(url, seconds="0"):
    """Have eight processes enqueue at once, while a step takes longer than the ordinary timeouts allow."""
    from tickwatch import Scheduler
    from tickwatch.store.dialects import mysql, postgres
    from tickwatch.store.migrations import upgrade

    MIGRATIONS[VERSION] += [_Slow(float(seconds)), steps.Backfill("history", _count_once, size=2)]
    if 0 < float(seconds) < 30:
        mysql.NETWORK_TIMEOUT = postgres.NETWORK_TIMEOUT = upgrade.PATIENCE = float(seconds) * 0.8
    return max(abs(_status(pid)) for pid in [_start(lambda: Scheduler(url).enqueue("hello")) for _ in range(8)])


if __name__ == "__main__":
    sys.exit({"killed": killed, "together": together}[sys.argv[1]](*sys.argv[2:]))
