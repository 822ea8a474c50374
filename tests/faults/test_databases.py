import json
import multiprocessing
import subprocess
import sys
import time
from datetime import timedelta

import pytest
from sqlalchemy import event

from tests.support.apps import statuses, successes
from tests.support.proxy import Proxy
from tests.support.servers import PgBouncer, Postgres, Redis
from tests.support.waiting import wait_until
from tickwatch import Scheduler, Worker
from tickwatch.repository.records import LEASE
from tickwatch.runtime.loop import Loop
from tickwatch.scheduling.ticker import Ticker
from tickwatch.testing import EventRecorder

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

LOAD = """
    @app.task(cron="* * * * * *", without_overlapping=False, misfire="all")
    def each_second(): mark("tick", current_job().tick.timestamp())

    @app.task
    def quick(n: int): mark("quick", n); time.sleep(0.002)

    @app.task
    def long(): mark("long"); until("go")
"""


def forked(count, work):
    """Run `work` in this many processes that all start at the same moment."""
    context = multiprocessing.get_context("fork")
    together = context.Barrier(count)
    processes = [context.Process(target=lambda n=n: (together.wait(), work(n))) for n in range(count)]
    for process in processes:
        process.start()
    return processes


def exit_codes(processes):
    for process in processes:
        process.join(100)
    return {process.exitcode for process in processes}


def assert_each_ran_once(m, count):
    wait_until(lambda: successes(m.app, "quick") == count, timeout=90)
    assert sorted(int(n) for _, n in m.marks("quick")) == list(range(count))
    ticks = [tick for _, tick in m.marks("tick")]
    assert len(ticks) == len(set(ticks))


def test_ticks_resume_unaided_whichever_call_of_a_pass_fails(database_url, clock):
    app = Scheduler(database_url)
    app.configure(clock=clock)
    app.task(name="report", every=60, without_overlapping=False)(lambda: None)
    app.tasks.sync()
    recorder, calls, failing = EventRecorder(app), [], [0]

    def maybe_fail(*_):
        calls.append(1)
        if len(calls) == failing[0]:
            raise OSError("injected")

    for name in ("before_cursor_execute", "commit"):
        event.listen(app.repository.db.engine, name, maybe_fail)
    failures = 0
    while failures == failing[0]:
        calls.clear()
        recorder.events.clear()
        failing[0] += 1
        clock.advance(60)
        loop = Loop("ticks", Ticker(app.repository, app.events).step, app.events)
        loop.start()
        wait_until(lambda: recorder.named("scheduler.completed"))
        loop.stop()
        loop.join(30)
        failures += len(recorder.named("scheduler.failed"))
    passes, failing[0] = failing[0], 0
    assert failures > 6
    assert [job.tick for job in app.jobs.list()] == [clock.now - timedelta(minutes=n) for n in range(passes)]
    app.close()


def test_eight_processes_on_an_empty_database_make_one_job_per_tick_whatever_redis_does(define, database_url):
    m = define(LOAD, database_url)

    def tick(_):
        m.app.events.listen("scheduler.failed")(lambda event: m.mark("failed", event.error))
        with Worker(m.app, run_jobs=False):
            m.mark("up")
            while not (m.HERE / "go").exists():
                m.app.tasks.get("each_second")
                time.sleep(0.1)

    with Redis() as redis:
        m.app.configure(redis_url=redis.url)
        processes = forked(8, tick)
        try:
            wait_until(lambda: len(m.marks("up")) == 8)
            for fault in (redis.flush, redis.stop, lambda: (redis.start(), redis.freeze())):
                fault()
                wait_until(lambda made=len(m.app.jobs.list()): len(m.app.jobs.list()) > made)  # noqa: B008
        finally:
            (m.HERE / "go").touch()
        assert (exit_codes(processes), m.marks("failed")) == ({0}, [])
        redis.thaw()
    ticks = sorted(job.tick for job in m.app.jobs.list())
    assert ticks == [ticks[0] + timedelta(seconds=n) for n in range(len(ticks))]


@pytest.mark.parametrize("database", ["sqlite", "mariadb"])
def test_no_lock_error_reaches_eight_producers_and_four_workers(request, define, database):
    m = define(LOAD, request.getfixturevalue(f"{database}_url"))

    def act(number):
        if number < 8:
            for n in range(100 * number, 100 * number + 100):
                m.quick.using(key=f"k{n}" if n % 2 else None).enqueue(n)
            return
        m.app.events.listen("scheduler.failed")(lambda event: m.mark("failed", event.error))
        with Worker(m.app, concurrency=2):
            m.until("go")

    processes = forked(12, act)
    try:
        assert_each_ran_once(m, 800)
    finally:
        (m.HERE / "go").touch()
    assert (exit_codes(processes), m.marks("failed")) == ({0}, [])


def test_a_crash_of_postgres_that_outlasts_a_lease_loses_and_repeats_nothing_and_leaks_no_password(define, start):
    with Postgres() as server:
        m = define(LOAD, server.create_database().replace("postgres@", "postgres:hunter2@"))
        long = m.long.enqueue()
        m.quick.enqueue_many({"n": n} for n in range(1500))
        nodes = [
            start(m, "serve", "--concurrency", "2", TICKWATCH_REDIS_URL="redis://:hunter2@127.0.0.1:1")
            for _ in range(2)
        ]
        wait_until(lambda: len(m.app.status().workers) == 2 and len(m.marks("quick")) > 200)
        server.crash()
        over_at, shown = time.monotonic() + LEASE + 2, ""
        wait_until(lambda: nodes[0].get("/health/scheduler").status_code == 503)
        for path in ("/health/scheduler", "/health/ready", "/health/scheduler/details", "/metrics", "/api/status", "/"):
            shown += nodes[0].get(path).text
        wait_until(lambda: time.monotonic() > over_at)
        server.start()
        assert_each_ran_once(m, 1500)
        (m.HERE / "go").touch()
        assert statuses(m.app, m.app.jobs.wait(long.id, 30)) == ["success"]
        assert "hunter2" not in shown + "".join(node.output() for node in nodes)
        for node in nodes:
            node.stop()


def test_a_silent_network_loses_and_repeats_nothing_and_probes_still_answer(define, start, postgres, postgres_url):
    m = define(LOAD, postgres_url)
    long = m.long.enqueue()
    m.quick.enqueue_many({"n": n} for n in range(1000))
    with Proxy(postgres.port) as proxy:
        node = start(m, "serve", "--concurrency", "2", "--database-url", proxy.url(postgres_url))
        wait_until(lambda: len(m.marks("quick")) > 200)
        proxy.drop()
        wait_until(lambda: node.get("/health/scheduler").status_code == 503)
        assert [node.get(f"/health/{probe}").status_code for probe in ("live", "ready")] == [200, 503]
        wait_until(lambda: m.app.repository.leases.until_expiry() < 0)
        proxy.resume()
        assert_each_ran_once(m, 1000)
        (m.HERE / "go").touch()
        assert statuses(m.app, m.app.jobs.wait(long.id, 30)) == ["success"]
        node.stop()


def test_a_server_that_never_answers_is_given_up_on(postgres, postgres_url, monkeypatch):
    monkeypatch.setattr("tickwatch.store.dialects.postgres.NETWORK_TIMEOUT", 1)
    with Proxy(postgres.port) as proxy:
        app = Scheduler(proxy.url(postgres_url))
        app.enqueue("work")
        proxy.drop()
        with pytest.raises(Exception, match=r"did not answer|timeout"):
            app.jobs.list()
        proxy.resume()
        assert len(app.jobs.list()) == 1
        app.close()


def test_behind_pgbouncer_the_results_are_the_same(define, postgres, postgres_url):
    with PgBouncer(postgres) as pooler:
        m = define(LOAD, pooler.url(postgres_url))
        with EventRecorder(m.app) as recorder, Worker(m.app), Worker(m.app):
            for n in range(300):
                m.quick.using(key=str(n)).enqueue(n)
            assert_each_ran_once(m, 300)
            wait_until(lambda: m.marks("tick"))
        assert recorder.named("scheduler.failed") == []
        m.app.close()


def test_workers_whose_clocks_are_ten_minutes_out_start_nothing_early_and_reap_nothing(define, start, postgres_url):
    skewed = """
    if skew := int(os.environ.get("SKEW", 0)):
        real = time.time_ns
        time.time_ns, time.time = lambda: real() + skew * 10**9, lambda: real() / 1e9 + skew
    """
    m = define(LOAD + skewed, postgres_url)
    long, later = m.long.enqueue(), m.quick.using(delay=300).enqueue(1)
    start(m, SKEW="-600"), start(m, SKEW="600")
    wait_until(lambda: len(m.app.status().workers) == 2)
    wait_until(lambda ticks=len(m.marks("tick")): len(m.marks("tick")) > ticks + 5)  # noqa: B008
    (m.HERE / "go").touch()
    assert (statuses(m.app, m.app.jobs.wait(long.id, 30)), statuses(m.app, later)) == (["success"], [])
    assert_each_ran_once(m, 0)
    assert max(float(tick) for _, tick in m.marks("tick")) <= time.time()
    assert all(run.lag < 60 for run in m.app.tasks.history("each_second"))


FILL_THE_DISK = """
import itertools, json, resource
from {module} import *

unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
accepted = []
with Worker(app):
    resource.setrlimit(resource.RLIMIT_FSIZE, (1_500_000, unlimited[1]))
    try:
        for n in itertools.count():
            accepted.append(quick.using(metadata={{"padding": "x" * 20_000}}).enqueue(n).id)
    except StorageError as error:
        message = str(error)
    resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
    accepted.append(quick.enqueue(n).id)
    print(json.dumps([message, [app.jobs.wait(job_id, 60).state for job_id in accepted]]))
"""


def test_a_full_disk_refuses_new_jobs_clearly_and_loses_none_that_were_accepted(define):
    m = define(LOAD)
    script = FILL_THE_DISK.format(module=m.__name__)
    message, states = json.loads(subprocess.check_output([sys.executable, "-c", script], cwd=m.HERE))
    assert ("tickwatch.db" in message, "disk" in message, set(states)) == (True, True, {"completed"})
    assert_each_ran_once(m, len(states))
