"""The timeline's marks against the stored rows, for generated weeks."""

import random
import re
from datetime import datetime

import pytest
from sqlalchemy import delete, select, true

from tests.console.shop import find
from tests.support.staging import claim
from tickwatch.clock import SECOND, to_datetime, to_instant
from tickwatch.models import Skip
from tickwatch.repository.hours import HOUR, MINUTE
from tickwatch.repository.records import Outcome, TaskChanges
from tickwatch.store.migrations.hours import count_executions, count_skips
from tickwatch.store.migrations.steps import Target
from tickwatch_dashboards.console.charts import WINDOWS
from tickwatch_dashboards.console.timeline import SLOTS

WEEK = 168 * HOUR
TONES = {"success": "good", "failed": "bad", "timeout": "bad", "lost": "bad", "cancelled": "stop"}
# How many runs and skips each task has: too few for bands, and enough for them in some windows or in all.
TASKS = {"rare": (9, 5), "steady": (300, 90), "bursts": (900, 400)}
STAMP = re.compile(r"(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d) UTC")


def moments(rng, count, now, bursts):
    """Spread whole seconds over the last eight days, in `bursts` mostly over a few hours of them."""
    centres = [now - 30 * MINUTE, now - 5 * 24 * HOUR]
    found = set()
    while len(found) < count:
        near = bursts and rng.random() < 0.8
        at = rng.choice(centres) + rng.randint(-HOUR, HOUR) if near else now - rng.randint(0, WEEK + 24 * HOUR)
        if at < now - 2 * SECOND:
            found.add(at - at % SECOND)
    return sorted(found)


def generate(app, seed):
    """Store a week of runs through the worker's own path, and skips through the scheduler's."""
    rng, now, db = random.Random(seed), app.clock(), app.repository.db
    for task, (runs, skips) in TASKS.items():
        app.tasks.add(task, "echo")
        app.repository.intake.add_many(app.jobs.prepare(task, {}, {}), ["{}"] * runs)
        starts = moments(rng, runs, now, task == "bursts")
        statuses = rng.choices(list(TONES), (90, 3, 1, 1, 3), k=runs)
        states = {"good": "completed", "bad": "failed", "stop": "cancelled"}
        app.repository.claims.finish(
            [
                Outcome(held, status, states[TONES[status]], at, 0.0)
                for held, status, at in zip(claim(app, runs), statuses, starts, strict=True)
            ]
        )
        ticks = moments(rng, 2 * skips, now, task == "bursts")
        stored = [
            Skip(task=task, reason="overlap", first_tick=to_datetime(first), last_tick=to_datetime(last), count=2)
            for first, other in zip(ticks[::2], ticks[1::2], strict=True)
            for last in [rng.choice((first, first, other))]
        ]
        app.repository.tasks.change([], lambda *_, stored=stored: TaskChanges(skips=stored))
    history = db.tables.history
    db.write(lambda tx: tx(history.update().values(finished_at=history.c.started_at)))


def rows(app, *columns):
    return app.repository.db.read(lambda tx: [tuple(row) for row in tx(select(*columns))])


def drawn(page, task, start, step, slots):
    """Map each tone to the slots that its marks cover, having checked that each lies where its tooltip says."""
    [lane] = find(rf'<div class="lane" id="task-{task.id}">(.*?)</div>', page)
    covered = {tone: set() for tone in ("good", "bad", "stop", "skip")}
    for tone, x, width, title in re.findall(
        r'class="(\w+)" x="([\d.]+)%" y="\d+" width="([\d.]+)%".*?<title>(.*?)<', lane
    ):
        times = [to_instant(datetime.fromisoformat(f"{stamp}Z")) for stamp in STAMP.findall(title)]
        left, right = (min(max(100 * (at - start) / (step * slots), 0), 100) for at in (times[0], times[-1]))
        assert (float(x), float(x) + float(width)) == pytest.approx((left, right), abs=0.3), title
        covered[tone] |= between(times[0], times[-1], start, step, slots)
    return covered


def between(first, last, start, step, slots):
    return set(range(max((first - start) // step, 0), min((last - start) // step + 1, slots)))


def compare(app, client, window, ago):
    slots, now, t = SLOTS[window], app.clock(), app.repository.db.tables
    step = WINDOWS[window] * SECOND // slots
    start, address = now - now % step - (slots - 1) * step, f"/timeline?window={window}"
    if ago:
        start = now - ago - (now - ago) % step
        address += f"&start={to_datetime(start):%Y-%m-%dT%H:%M:%SZ}"
    else:
        slots += slots // 2
    page, tasks_in = client.get(address), {}
    runs = rows(app, t.history.c.task, t.history.c.status, t.history.c.started_at)
    skips = rows(app, t.skips.c.task, t.skips.c.first_tick, t.skips.c.last_tick)
    for task in TASKS:
        stored = {tone: set() for tone in ("good", "bad", "stop", "skip")}
        for _, status, at in (run for run in runs if run[0] == task):
            stored[TONES[status]] |= between(at, at, start, step, slots)
        for _, first, last in (skip for skip in skips if skip[0] == task):
            stored["skip"] |= between(first, last, start, step, slots)
        for slot in stored["good"] | stored["bad"] | stored["stop"]:
            tasks_in[start + slot * step] = tasks_in.get(start + slot * step, 0) + 1
        shown = drawn(page, app.tasks.get(task), start, step, slots)
        # A slot has one colour: a failure covers a success, and either covers a run that was stopped.
        for marks in (stored, shown):
            marks["stop"] -= marks["good"] | marks["bad"]
            marks["good"] -= marks["bad"]
        assert shown == stored, (task, address)
    top = find(r"<title>Tasks: (\d+), from (.*?) UTC", page)
    assert {to_instant(datetime.fromisoformat(f"{at}Z")): int(count) for count, at in top} == tasks_in, address


@pytest.mark.parametrize(
    ("url", "seed"), [("sqlite", 1), ("sqlite", 2), ("postgres", 3), ("mariadb", 4)], indirect=["url"]
)
def test_the_marks_equal_the_stored_rows_and_a_migration_counts_the_same(app, client, seed):
    app.tasks.disable("report")
    generate(app, seed)
    for window in WINDOWS:
        for ago in (0, 5 * 24 * HOUR + 40 * MINUTE):
            compare(app, client, window, ago)

    db = app.repository.db
    kept = sorted(rows(app, *db.tables.hours.c))

    def count_again(tx):
        tx(delete(db.tables.hours))
        for count in (count_executions, count_skips):
            count(Target(tx.connection, db.tables, db.dialect), true())

    db.write(count_again)
    assert sorted(rows(app, *db.tables.hours.c)) == kept
    app.clock.advance(1)
    app.clean_history(0)
    assert rows(app, *db.tables.hours.c) == []
