"""The statements that run for every job or every second must read no more as the tables grow.

Work is counted, not timed: steps of SQLite's virtual machine, and rows that PostgreSQL read.
"""

import pytest
from msgspec.structs import replace
from sqlalchemy import event

from tickwatch.repository.records import NewJob, Outcome, TaskChanges
from tickwatch.store import SqlRepository, renames
from tickwatch.store.dialects.direct import DirectStatement
from tickwatch.tasks import reconcile
from tickwatch.testing.conformance.rig import Rig, keys
from tickwatch.testing.conformance.workflows import fan_out

BALLAST = 4_000

ROWS_READ = """
    SELECT coalesce(sum(pg_stat_get_xact_tuples_returned(oid)), 0) FROM pg_class WHERE relname LIKE 'tickwatch%%'
"""


def meter(db, monkeypatch):
    """Return a list whose only item counts the work done."""
    work, alone, run = [0], [], DirectStatement.run

    def step():
        work[0] += 1

    def begin(driver):
        # The counts are kept per transaction, so a statement that stands alone is given one.
        alone.append(driver.info.transaction_status == 0)
        if alone[-1]:
            driver.execute("BEGIN")
        work[0] -= driver.execute(ROWS_READ, prepare=False).fetchone()[0]

    def end(driver):
        work[0] += driver.execute(ROWS_READ, prepare=False).fetchone()[0]
        if alone.pop():
            driver.execute("COMMIT")

    @event.listens_for(db.engine, "before_cursor_execute")
    def before(connection, cursor, statement, *_):
        if db.engine.name == "sqlite":
            cursor.connection.set_progress_handler(step, 20)
        elif "tickwatch" in statement:
            begin(cursor.connection)

    @event.listens_for(db.engine, "after_cursor_execute")
    def after(connection, cursor, statement, *_):
        if db.engine.name != "sqlite" and "tickwatch" in statement:
            end(cursor.connection)

    def run_metered(statement, connection, values):
        begin(connection.connection.driver_connection)
        rows = run(statement, connection, values)
        end(connection.connection.driver_connection)
        return rows

    monkeypatch.setattr(DirectStatement, "run", run_metered)
    return work


def one_cycle(rig, app):
    """Take a tick, a keyed job and a dated job through everything that a worker does."""
    rig.add(key=str(rig.clock()))
    rig.add(delay=1)
    rig.store.intake.add(NewJob(task="line", handler="line", queue="main", exclusive=True))
    rig.add()
    rig.clock.advance(1)
    rig.store.ticks.crowd(rig.clock(), 10_000)
    app.run_due()
    rig.store.claims.outlook()
    claims = rig.claim(limit=2, max_concurrency=10) + rig.claim(limit=2)
    assert len(claims) == 4
    rig.store.leases.renew(keys(claims))
    rig.store.leases.held_by("a", [claims[0].id])
    rig.store.leases.until_expiry()
    outcomes = [Outcome(claim, "success", "completed", rig.clock(), 0.1) for claim in claims]
    rig.store.claims.finish(outcomes[:2])
    rig.store.claims.finish([outcomes[2], replace(outcomes[3], status="failed", state="failed")])
    rig.store.fleet.overview()
    rig.store.history.prune(86400, 100)
    rig.store.jobs.page("pending", "work", 10, None)
    rig.store.jobs.page("pending", "model", 10, None)
    # With so many ids, a planner is tempted to read all of the app's history instead.
    rig.store.jobs.get_many(list(range(10**6, 10**6 + BALLAST)))


def grow(rig, app):
    for handler, delay in (("unknown", 0), ("later", 10**12), ("done", 0)):
        rig.store.intake.add_many(NewJob(task=handler, handler=handler, queue="main", delay=delay), ["{}"] * BALLAST)
    rig.store.intake.add_many(NewJob(task="stored0", handler="unknown", queue="main"), ["{}"] * BALLAST)
    done = rig.claim("done", limit=BALLAST)
    rig.store.claims.finish([Outcome(claim, "success", "completed", rig.clock(), 0.1) for claim in done])
    app.tasks.add("model", "work", cron="@yearly")
    copies = [replace(app.tasks.row("model"), id=0, name=f"stored{n}") for n in range(BALLAST)]
    rig.store.tasks.change(
        ["model"], lambda _, now: TaskChanges(save=[reconcile.define(c, None, now).save[0] for c in copies])
    )


@pytest.mark.parametrize(("database", "analysed"), [("sqlite", False), ("postgres", False), ("postgres", True)])
def test_the_work_of_a_cycle_does_not_grow_with_the_tables(request, monkeypatch, database, analysed):
    url = request.getfixturevalue(f"{database}_url")
    rig = Rig(lambda name, clock: SqlRepository(url, name, clock=clock))
    app, db = rig.deploy(work={"every": 1, "queue": "main"}), rig.store.db
    app.tasks.sync()
    if analysed:
        # Statistics from when the tables were empty are the worst that a planner can have.
        db.write(lambda tx: tx.connection.exec_driver_sql("ANALYZE"))
    work = meter(db, monkeypatch)

    def measured(warm_up):
        for _ in range(warm_up):
            one_cycle(rig, app)
        before = work[0]
        one_cycle(rig, app)
        return work[0] - before

    # Often enough for each statement to have been prepared.
    small = measured(warm_up=12)
    grow(rig, app)
    large = measured(warm_up=2)
    rig.store.close()
    assert 0 < large < small + BALLAST // 10


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_retrying_a_child_does_not_read_all_its_siblings(request, monkeypatch, database):
    url = request.getfixturevalue(f"{database}_url")
    rig = Rig(lambda name, clock: SqlRepository(url, name, clock=clock))
    work = meter(rig.store.db, monkeypatch)

    def measured(siblings):
        rig.add()
        children = fan_out(rig, rig.claim()[0], siblings)
        rig.store.jobs.cancel_many(children, running_too=False)
        rig.finish(rig.claim()[0], "failed", "failed")
        before = work[0]
        assert rig.store.jobs.retry(children[0])
        return work[0] - before

    small, large = measured(BALLAST // 10), measured(BALLAST)
    rig.store.close()
    assert 0 < large < small + BALLAST // 10


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_renaming_a_batch_of_history_does_not_read_the_waiting_jobs(request, monkeypatch, database):
    url = request.getfixturevalue(f"{database}_url")
    rig = Rig(lambda name, clock: SqlRepository(url, name, clock=clock))
    monkeypatch.setattr(renames, "RENAME_BATCH", 2)
    rig.store.jobs.cancel_many([rig.add("old") for _ in range(6)], running_too=False)
    work = meter(rig.store.db, monkeypatch)

    def measured():
        before = work[0]
        assert rig.store.tasks.rename("old", "new")
        return work[0] - before

    small = measured()
    rig.store.intake.add_many(NewJob(task="other", handler="other", queue="main"), ["{}"] * BALLAST)
    large = measured()
    rig.store.close()
    assert 0 < large < small + BALLAST // 10
