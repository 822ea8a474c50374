"""Work on many tasks goes in bounded steps, and holds up no other task."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy import NullPool, create_engine

from tests.support.staging import beat, claim, idle_task
from tickwatch import ConfigurationError, ConflictError, InvalidArgumentError, Scheduler
from tickwatch.repository.records import Outcome
from tickwatch.scheduling.plan import CATCH_UP, CATCH_UP_PER_PASS
from tickwatch.scheduling.ticker import Ticker
from tickwatch.tasks.changes import BATCH


@pytest.fixture
def deploy(database_url, clock):
    apps = []

    def deploy(**options):
        def report(customer: int = 0): ...

        apps.append(app := Scheduler(database_url))
        app.configure(clock=clock)
        app.task(**options)(report)
        return app

    yield deploy
    for app in apps:
        app.close()


def customers(count, **options):
    return [{"name": f"c{n:05}", "handler": "report", "args": {"customer": n}, **options} for n in range(count)]


def test_add_many_stores_what_add_does_and_updates_what_exists(deploy):
    app = deploy()
    app.tasks.add("c00001", "report", every=5)
    app.tasks.disable("c00001")
    assert app.tasks.add_many(iter(customers(BATCH + 5, cron="0 7 * * *", timezone="Asia/Tokyo"))) == BATCH + 5
    one = app.tasks.add("one", "report", {"customer": BATCH}, cron="0 7 * * *", timezone="Asia/Tokyo")
    last, updated = app.tasks.get(f"c{BATCH:05}"), app.tasks.get("c00001")
    assert (last.options, last.args, last.next_run) == (one.options, one.args, one.next_run)
    assert (updated.cron, updated.enabled, app.status().total_tasks) == ("0 7 * * *", False, BATCH + 7)


@pytest.mark.parametrize(
    ("bad", "error"),
    [
        ({"name": "x", "handler": "report", "cron": "61 * * * *"}, ConfigurationError),
        ({"name": "x", "handler": "report", "args": {"customer": "many"}}, InvalidArgumentError),
        ({"name": "report", "handler": "report"}, ConflictError),
        ({"name": "c00000", "handler": "report"}, InvalidArgumentError),
        ("x", InvalidArgumentError),
    ],
)
def test_add_many_stores_nothing_if_one_task_is_refused(app, bad, error):
    @app.task
    def report(customer: int = 0): ...

    with pytest.raises(error):
        app.tasks.add_many([*customers(BATCH + 1), bad])
    assert app.status().total_tasks == 1


def test_a_deploy_reaches_stored_tasks_in_batches_and_another_process_finishes_it(deploy):
    deploy(timeout=60).tasks.add_many(customers(BATCH + 10, every=3600))
    killed = deploy(timeout=61)

    def updated():
        return sum(task.stored and task.options.timeout == 61 for task in killed.repository.tasks.all())

    beat(killed, sources=killed.tasks.definitions.sources())
    assert (killed.tasks.definitions.store("w1"), updated()) == (True, 0)
    assert (killed.tasks.definitions.inherit(), updated()) == (True, BATCH)
    deploy(timeout=61).tasks.sync()
    assert (updated(), killed.tasks.definitions.inherit()) == (BATCH + 10, False)


def test_catching_up_goes_in_bounded_passes_and_lets_other_ticks_through(app, clock):
    @app.task(misfire="all")
    def report(customer: int = 0): ...

    app.tasks.add_many(customers(6, cron="* * * * *"))
    clock.advance("1d")
    idle_task(app, "pulse", every=0.1)
    clock.advance(0.1)
    made = []
    Ticker(app.repository, app.events, made.extend).step()
    assert (len(made), len(app.jobs.list(task="pulse"))) == (CATCH_UP_PER_PASS + 1, 1)
    app.tasks.disable("pulse")
    clock.advance(1)
    assert len(app.run_due()) == 6 * CATCH_UP - CATCH_UP_PER_PASS
    assert [skip.count for n in range(6) for skip in app.tasks.skips(f"c{n:05}")] == [1440 - CATCH_UP] * 6


def test_each_task_that_catches_up_runs_its_ticks_one_at_a_time_in_order(deploy, clock):
    app, start = deploy(misfire="all"), clock.now
    app.tasks.add_many(customers(20, every=60))
    clock.advance(200)
    app.run_due()
    for minute in (1, 2, 3):
        claims = claim(app)
        assert ([each.tick // 10**6 for each in claims], claim(app)) == ([start.timestamp() + 60 * minute] * 20, [])
        app.repository.claims.finish([Outcome(each, "success", "completed", clock(), 0.1) for each in claims])


@pytest.mark.parametrize("database_url", ["postgres", "mariadb"], indirect=True)
def test_an_open_enqueue_holds_up_neither_a_change_to_its_task_nor_any_tick(deploy, clock):
    app = deploy(every=60)
    idle_task(app, "other", every=60)
    engine = create_engine(app.repository.db.engine.url, poolclass=NullPool)
    with ThreadPoolExecutor(1) as pool, closing(engine.connect()) as connection:
        app.enqueue("report", connection=connection)
        app.enqueue("report", connection=connection, key="once")
        app.enqueue("not_yet_defined", connection=connection, delay=3600)

        def meanwhile():
            clock.advance(60)
            ticked = sorted(app.jobs.get(job).task for job in app.run_due())
            return ticked, app.tasks.disable("report").enabled, app.tasks.add("not_yet_defined", "report").stored

        assert pool.submit(meanwhile).result(10) == (["other", "report"], False, True)
        connection.commit()
    assert {each.task_id for each in claim(app) if each.task == "report"} == {app.tasks.get("report").id}
