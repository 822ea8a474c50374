"""Fill a database quickly with more than could be made one call at a time."""

import time
from datetime import UTC, datetime

from sqlalchemy import delete, func, insert, select, true

from benchmarks import app as ours
from tickwatch import Worker
from tickwatch.repository.hours import HOUR, TaskHour
from tickwatch.store.hours import SqlHours
from tickwatch.store.migrations.hours import count_executions
from tickwatch.store.migrations.steps import Target


def add_schedules(count: int, lead: float) -> int:
    """Store hourly tasks, as `tasks.add` would, that are first due together. Returns that time."""
    due = int(time.time() + lead)
    shared = {"handler": ours.plain, "every": 3600, "start_at": datetime.fromtimestamp(due, UTC)}
    ours.app.tasks.add_many({"name": f"customer-{n}", "args": {"n": n}, **shared} for n in range(count))
    return due


def add_history(count: int) -> None:
    """Run some jobs, and copy their history back in time until there are this many executions."""
    ours.plain.enqueue_many({"n": n} for n in range(count // 128))
    Worker(ours.app).execute()
    db = ours.app.repository.db
    history = db.tables.history
    for doubling in range(7):
        span = db.read(lambda tx: tx(select(func.max(history.c.job_id) - func.min(history.c.job_id) + 1)).scalar())
        shifts = {"job_id": span} | dict.fromkeys(
            ["run_at", "enqueued_at", "started_at", "finished_at"], 2**doubling * 3600 * 10**6
        )
        copies = select(*(column - shifts[column.name] if column.name in shifts else column for column in history.c))
        db.write(lambda tx, copies=copies: tx(insert(history).from_select(history.c.keys(), copies)))
    db.write(lambda tx: tx(delete(db.tables.hours)))
    db.write(lambda tx: count_executions(Target(tx.connection, db.tables, db.dialect), true()))


def add_week(count: int) -> None:
    """Give the first stored tasks the counts of a week in which they ran each minute, and now and then failed."""
    db, now, hours = ours.app.repository.db, ours.app.queries.now(), []
    for number, task in enumerate(ours.app.tasks.page(count, search="customer")):
        for ago in range(168):
            hour, failed, minutes = now - now % HOUR - ago * HOUR, int((number + ago) % 10 == 0), 2**60 - 1
            hours.append(TaskHour(task.name, hour, 60, failed, minutes, minutes, failed, ended_at=hour + HOUR))
    db.write(lambda tx: SqlHours(db).add(tx, hours))
