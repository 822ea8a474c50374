"""Keys, twins, expiry and pauses hold however a job arrives."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from datetime import timedelta
from uuid import UUID

import pytest

from tests.support.schemas import engine_for, execute
from tests.support.staging import beat
from tests.support.waiting import wait_until
from tickwatch import Scheduler
from tickwatch.errors import ConfigurationError, DuplicateJobError, InvalidArgumentError
from tickwatch.store import SqlRepository
from tickwatch.testing import EventRecorder, run_jobs
from tickwatch.testing.conformance.rig import START, Rig, ids

ID = UUID("12345678-abcd-abcd-abcd-123456789abc")


@dataclass
class Order:
    tenant: UUID


@pytest.fixture
def producer(sqlite_url, clock):
    """A program that has no handlers."""
    with closing(Scheduler(sqlite_url)) as app:
        app.configure(clock=clock)
        yield app


def sync_task(app, **options):
    @app.task(**options)
    def sync(tenant: int = 7, region: str = "eu", note: str = ""):
        return note

    app.tasks.sync()
    return sync


def test_every_route_gives_the_same_text(app, producer, clock):
    sync = sync_task(app, concurrency_key="{region}:{tenant:03d}", every=60, without_overlapping=False)
    app.tasks.add("stored", sync, {"tenant": 7}, every=60)
    clock.advance(60)
    app.run_due()
    sync.enqueue(7)
    sync.enqueue_many([{}, {"region": "eu"}])
    for each in (app, producer):
        each.enqueue("sync")
        each.enqueue("stored", {"note": "x"})
        each.tasks.run_now("sync")
    assert [job.concurrency_key for job in app.jobs.list()] == ["eu:007"] * 11
    assert app.jobs.list(task="stored")[0].handler == "sync"


def test_a_template_reads_fields_in_the_form_that_the_handler_receives(app):
    @app.task(unique="{order.tenant}/{amounts[0]}/{amounts}")
    def bill(order: Order, *amounts: float): ...

    first = bill.enqueue(Order(ID), 2, 0.5)
    assert first.unique == f"{ID}/2/[2,0.5]"
    with pytest.raises(InvalidArgumentError, match=r"amounts\[0\], which the arguments do not have"):
        bill.enqueue(Order(ID))

    @app.task(unique="{order.tenant}")
    def ship(order: Order): ...

    assert ship.enqueue(Order(ID)) == app.enqueue("ship", {"order": {"tenant": str(ID).upper()}})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"concurrency_key": "t:{tenat}"}, "names 'tenat', which is no parameter. Did you mean 'tenant'"),
        ({"unique": "{}"}, "must be a parameter"),
        ({"unique": "{0}"}, "must be a parameter"),
        ({"unique": "{tenant.__class__}"}, "must be a parameter"),
        ({"unique": "{tenant:999999999}"}, "at most 999 wide"),
        ({"unique": "{tenant:{tenant}}"}, "at most 999 wide"),
        ({"unique": "{tenant"}, "cannot be used"),
        ({"unique": ""}, "1 to 255"),
        ({"unique": "{tenant:300}", "every": 5}, "the limit is 255"),
        ({"debounce": 5}, "debounce needs unique"),
        ({"expires": 0}, "expires"),
        ({"concurrency_key": "a", "key_concurrency": 0}, "key_concurrency"),
    ],
)
def test_a_rule_that_cannot_work_is_refused_when_the_task_is_defined(app, options, message):
    with pytest.raises(ConfigurationError, match=message):
        sync_task(app, **options)


def test_text_that_is_too_long_is_refused_without_being_quoted_and_nothing_is_stored(app, producer):
    sync, long = sync_task(app, concurrency_key="{note}"), {"note": "secret" * 50}
    for enqueue in (
        lambda: sync.enqueue(**long),
        lambda: sync.enqueue_many([{}, long]),
        lambda: producer.enqueue("sync", long),
        lambda: sync.using(unique=long["note"]),
        lambda: app.tasks.add("stored", sync, long),
    ):
        with pytest.raises(InvalidArgumentError, match="300 characters, and the limit is 255") as refusal:
            enqueue()
        assert "secret" not in str(refusal.value)
    assert app.jobs.list() == []
    assert producer.enqueue("sync", long, concurrency_key="{own}").concurrency_key == "{own}"


def test_odd_texts_stay_apart_and_can_be_stored(database_url):
    with closing(Scheduler(database_url)) as app:
        sync, notes = sync_task(app, concurrency_key="{note}", unique="{note}"), ["", "a", "a ", "A", "a\0\x1e", "é😀"]
        sync.enqueue_many({"note": note} for note in notes * 2)
        assert sorted(job.result for job in run_jobs(app)) == sorted(notes)


def test_a_name_that_was_enqueued_before_it_was_defined_gets_its_key_and_expiry(app, producer, clock):
    stale = producer.enqueue("sync", {"tenant": 1})
    clock.advance(100)
    fresh = producer.enqueue("sync", {"tenant": 2})
    sync_task(app, concurrency_key="t:{tenant}", expires=60)
    assert [(job.id, job.concurrency_key, job.attempts) for job in run_jobs(app)] == [(fresh.id, "t:2", 1)]
    assert app.jobs.get(stale.id).error.type == "Expired"


def test_a_burst_runs_once_with_the_last_arguments(app, producer, clock):
    sync = sync_task(app, unique="{tenant}", debounce="30s")
    with EventRecorder(app) as events:
        first = sync.enqueue(note="first")
        clock.advance(20)
        assert producer.jobs.submit("sync", {"note": "second"})[1] is False
        last = sync.enqueue_many([{"note": "third"}, {"note": "last"}])[0]
    assert (last.id, last.run_at, events.names) == (first.id, clock.now + timedelta(seconds=30), ["task.dispatched"])
    clock.advance(29)
    assert run_jobs(app) == []
    clock.advance(1)
    assert [job.result for job in run_jobs(app)] == ["last"]


def test_a_batch_debounces_each_twin_on_its_own_terms(app, clock):
    sync = sync_task(app, unique="{tenant}", debounce=30, expires=60)
    overdue = sync.enqueue(tenant=1)
    clock.advance(301)
    recent = [sync.enqueue(tenant=tenant) for tenant in (2, 3)]
    clock.advance(10)
    jobs = sync.enqueue_many({"tenant": tenant, "note": f"for {tenant}"} for tenant in (1, 2, 3))
    later = clock.now + timedelta(seconds=30)
    assert [(job.id, job.args["note"], job.run_at, job.expires_at) for job in jobs] == [
        (overdue.id, "for 1", overdue.run_at, overdue.expires_at),
        (recent[0].id, "for 2", later, later + timedelta(seconds=60)),
        (recent[1].id, "for 3", later, later + timedelta(seconds=60)),
    ]


def test_debounce_for_one_job_needs_a_unique_text(app):
    sync = sync_task(app)
    for enqueue in (sync.using(debounce=5).enqueue, lambda: app.enqueue("sync", debounce=5)):
        with pytest.raises(InvalidArgumentError, match="debounce needs unique"):
            enqueue()
    later = sync.using(debounce=5).using(unique="doc")
    assert later.enqueue().id == later.enqueue().id


def test_a_tick_that_finds_a_twin_waiting_is_a_skip(app, clock):
    job = sync_task(app, unique="{tenant}", every=60).using(delay=90).enqueue()
    clock.advance(60)
    assert app.run_due() == []
    assert [(skip.reason, skip.job_id) for skip in app.tasks.skips("sync")] == [("overlap", job.id)]


def test_enqueue_many_takes_a_key_for_each_job_and_stores_all_or_none(app):
    sync = sync_task(app)
    earlier = sync.using(key="b").enqueue(2)
    jobs = sync.enqueue_many([{"tenant": n} for n in (1, 2, 3, 1)], keys=["a", "b", None, "a"])
    assert [job.key for job in jobs] == ["a", "b", None, "a"]
    assert (jobs[1], jobs[3].id) == (earlier, jobs[0].id)
    for keys in (["c", "b"], ["c", "c"]):
        with pytest.raises(DuplicateJobError):
            sync.enqueue_many([{"tenant": 8}, {"tenant": 9}], keys=keys)
    with pytest.raises(InvalidArgumentError, match="each of the 2 jobs"):
        sync.enqueue_many([{}, {}], keys="ab")
    assert len(app.jobs.list()) == 3


def test_a_job_that_fails_for_good_frees_its_key_and_its_hook_needs_none(app):
    failures = []

    @app.task(concurrency_key="shared", max_attempts=1, on_failure=failures.append)
    def broken():
        raise ValueError

    broken.enqueue_many([{}, {}])
    assert [job.concurrency_key for job in run_jobs(app)].count(None) == len(failures) == 2


def test_an_expired_job_says_so_and_is_counted(app, clock):
    job = sync_task(app, expires="1h").enqueue()
    assert job.expires_at == clock.now + timedelta(hours=1)
    assert app.jobs.reschedule(job.id, clock.now + timedelta(hours=1)).expires_at == clock.now + timedelta(hours=2)
    clock.advance("2h")
    with EventRecorder(app) as events:
        assert run_jobs(app) == []
    assert [event.job_id for event in events.named("task.expired")] == [job.id]
    assert "expired. It had not started 60 min" in app.jobs.explain(job.id).summary
    stats = app.tasks.stats("sync", fresh=True)
    assert (stats.expired, stats.total_executions, stats.last_status) == (1, 0, None)


def test_why_names_a_pause_and_a_key_and_neither_is_overdue(app, clock):
    first, second = sync_task(app, concurrency_key="secret:{tenant}", queue="mail").enqueue_many([{}, {}])
    app.repository.claims.promote()
    held = app.jobs.explain(second.id)
    assert (held.waiting_for, held.summary) == (
        "key",
        f"Job {second.id} of sync is waiting for its concurrency key, which job {first.id} has.",
    )
    app.queues.pause("mail")
    clock.advance("1h")
    beat(app)
    assert (app.jobs.explain(first.id).waiting_for, run_jobs(app)) == ("paused", [])
    assert [(each.name, each.paused, each.due, each.held) for each in app.queues.list()] == [("mail", True, 1, 1)]
    assert app.queries.jobs.overdue().lanes == []
    app.queues.resume("mail")
    clock.advance(2)
    assert [lane.waited for lane in app.queries.jobs.overdue().lanes] == [2]
    assert [job.id for job in run_jobs(app)] == [first.id, second.id]
    assert app.jobs.explain(second.id).verdict == "ran"


def test_a_key_whose_job_an_older_release_removed_is_freed(database_url):
    rig = Rig(lambda name, clock: SqlRepository(database_url, name, clock=clock))
    with closing(rig.store):
        first, second = rig.add(concurrency_key="a"), rig.add(concurrency_key="a")
        rig.store.claims.promote()
        assert rig.store.claims.sweep() == 0
        execute(database_url, f"DELETE FROM tickwatch_jobs WHERE id = {first}")
        assert rig.claim() == []
        assert (rig.store.claims.sweep(), ids(rig.claim())) == (1, [second])


@pytest.mark.parametrize("server", ["postgres_url", "mariadb_url"])
def test_an_open_transaction_holds_up_no_outcome_and_loses_no_wake_up(request, server):
    url = request.getfixturevalue(server)
    rig = Rig(lambda name, clock: SqlRepository(url, name, clock=clock))
    with closing(rig.store), engine_for(url) as engine:
        rig.add(concurrency_key="a", unique="doc")
        [running] = rig.claim()
        options = {"queue": "main", "concurrency_key": "a", "unique": "doc"}
        with engine.begin() as connection:
            job, began = rig.app.enqueue("work", connection=connection, **options), time.monotonic()
            assert rig.finish(running)
            assert time.monotonic() - began < 10
        rig.store.claims.promote()
        with engine.begin() as connection:
            assert rig.app.enqueue("work", connection=connection, **options).id == job.id
            # It would not see what this transaction has changed.
            assert rig.claim() == []
        assert ids(rig.claim()) == [job.id]


def test_a_held_job_that_a_claim_has_locked_in_passing_still_gets_the_freed_place(mariadb, mariadb_url):
    rig = Rig(lambda name, clock: SqlRepository(mariadb_url, name, clock=clock))
    with closing(rig.store), engine_for(mariadb_url) as engine, ThreadPoolExecutor(1) as pool:
        _, held = rig.add(concurrency_key="a"), rig.add(concurrency_key="a")
        [running] = rig.claim()
        with engine.begin() as connection:
            connection.exec_driver_sql(f"SELECT id FROM tickwatch_jobs WHERE id = {held} FOR UPDATE")
            finished = pool.submit(rig.finish, running)
            lock_waits = "SHOW GLOBAL STATUS LIKE 'Innodb_row_lock_current_waits'"
            wait_until(lambda: finished.done() or int(mariadb.execute(lock_waits)[0][1]))
        assert finished.result()
        assert ids(rig.claim()) == [held]


def test_every_line_moves_on_beside_a_long_backfill(database_url):
    rig = Rig(lambda name, clock: SqlRepository(database_url, name, clock=clock))
    with closing(rig.store):
        minutes = {"a": 450, "b": 1, "c": 199, "d": 2}
        app = rig.deploy(**{name: {"every": 60, "queue": "main"} for name in minutes})
        app.tasks.sync()
        for name, count in minutes.items():
            app.tasks.backfill(name, START - timedelta(minutes=count), START - timedelta(minutes=1))
        assert [len(rig.claim(name)) for name in minutes] == [1, 1, 1, 1]


def test_pruning_forgets_a_unique_text_but_not_that_of_a_newer_job(app, clock, sqlite_url):
    sync = sync_task(app, unique="{tenant}")
    sync.enqueue_many([{"tenant": 1}, {"tenant": 2}])
    run_jobs(app)
    waiting = sync.enqueue(1)
    clock.advance("2d")
    app.clean_history(1)
    assert [tuple(row) for row in execute(sqlite_url, "SELECT job_id FROM tickwatch_keys")] == [(waiting.id,)]
