import signal
import time
from datetime import timedelta

import psutil
import pytest

from tests.support.apps import is_alive, statuses, successes
from tests.support.waiting import wait_until
from tickwatch.repository.records import LEASE, LIMITED_LEASE


def test_three_nodes_make_one_job_per_tick_and_a_killed_ones_jobs_move_within_fifteen_seconds(
    define, start, postgres_url
):
    m = define(
        """
        @app.task(cron="* * * * * *", without_overlapping=False, misfire="all")
        def each_second(): ...

        @app.task
        def quick(n: int): mark("quick", n); time.sleep(0.002)

        @app.task
        def held(n: int):
            mark("held", n, os.environ["NODE"], os.getpid(), time.time())
            until("killed")
        """,
        postgres_url,
    )
    nodes = [start(m, "serve", "--concurrency", "4", NODE=str(number)) for number in range(3)]
    wait_until(lambda: len(m.app.status().workers) == 3)
    m.held.enqueue_many({"n": n} for n in range(9))
    wait_until(lambda: len(m.marks("held")) == 9)
    m.quick.enqueue_many({"n": n} for n in range(3000))
    wait_until(lambda: len(m.marks("quick")) > 100)
    orphans = {n: pid for _, n, node, pid, _ in m.marks("held") if node == "0"}
    nodes[0].kill()
    killed_at = time.time()
    wait_until(lambda: not any(map(is_alive, orphans.values())), message="children die with their parent")
    (m.HERE / "killed").touch()

    wait_until(lambda: (successes(m.app, "held"), successes(m.app, "quick")) == (9, 3000), timeout=60)
    again = {n: float(at) - killed_at for _, n, _, _, at in m.marks("held")[9:]}
    assert again.keys() == orphans.keys() != set()
    assert max(again.values()) < 15
    assert {int(n) for _, n in m.marks("quick")} == set(range(3000))
    m.app.tasks.disable("each_second")
    ticks = sorted({job.id: job.tick for job in m.app.jobs.list(task="each_second", limit=1000)}.values())
    assert len(ticks) > 8
    assert ticks == [ticks[0] + timedelta(seconds=n) for n in range(len(ticks))]


def test_a_job_that_outlasts_many_leases_runs_once_asleep_or_holding_the_gil(define, start):
    m = define(f"""
        import ctypes

        @app.task
        def asleep(): mark("in"); time.sleep({2.2 * LEASE})

        @app.task
        def holding_the_gil(): mark("in"); ctypes.PyDLL(None).sleep({int(2.2 * LEASE)})
    """)
    jobs = [m.asleep.enqueue(), m.holding_the_gil.enqueue()]
    start(m), start(m)
    for job in jobs:
        m.app.jobs.wait(job.id, 60)
        assert statuses(m.app, job) == ["success"]
    assert len(m.marks()) == 2


def test_a_worker_that_thaws_after_its_lease_stops_its_copy_and_reports_nothing(define, start, postgres_url):
    m = define(
        """
        app.events.listen("task.executed", "task.failed")(lambda event: mark("event", event.job_id, event.status))

        @app.task
        def work(ends_while_frozen: bool):
            mark("in", os.getpid(), ends_while_frozen)
            if current_job().attempt == 1:
                until("frozen" if ends_while_frozen else "never")
            return current_job().attempt
        """,
        postgres_url,
    )
    jobs = [m.work.enqueue(True), m.work.enqueue(False)]
    frozen = start(m)
    wait_until(lambda: len(m.marks("in")) == 2)
    [copy] = [pid for _, pid, ends in m.marks("in") if ends == "False"]
    frozen.signal(signal.SIGSTOP)
    (m.HERE / "frozen").touch()
    other = start(m)
    assert [m.app.jobs.wait(job.id, 60).result for job in jobs] == [2, 2]
    frozen.signal(signal.SIGCONT)
    wait_until(lambda: not is_alive(copy))
    frozen.stop(), other.stop()
    assert [statuses(m.app, job) for job in jobs] == [["lost", "success"]] * 2
    assert sorted(status for *_, status in m.marks("event")) == ["lost", "lost", "success", "success"]


def test_a_limited_job_is_killed_before_its_lease_ends_even_if_its_worker_is_frozen(define, start):
    m = define(f"""
        import tickwatch.worker.pool.process
        if "worker" in sys.argv:
            tickwatch.worker.pool.process.GUARD_MARGIN = {LIMITED_LEASE - 5}

        @app.task(max_concurrency=1)
        def limited(): mark("limited", os.getpid()); until("never")

        @app.task
        def free(): mark("free", os.getpid()); until("never")
    """)
    m.limited.enqueue(), m.free.enqueue()
    node = start(m)
    wait_until(lambda: len(m.marks()) == 2)
    node.signal(signal.SIGSTOP)
    wait_until(lambda: not is_alive(m.marks("limited")[0][1]))
    assert is_alive(m.marks("free")[0][1])
    node.kill()


def test_a_killed_workers_overlap_lock_is_recovered_and_the_skips_between_are_recorded(define, start):
    m = define("""
        @app.task(every=0.5)
        def alone():
            mark(current_job().id)
            until("go")
    """)
    first = start(m)
    [[job_id]] = wait_until(m.marks)
    first.kill()
    (m.HERE / "go").touch()
    start(m)
    before = len(m.app.tasks.skips("alone"))
    wait_until(lambda: len(m.app.tasks.skips("alone")) > before + 3)
    assert (m.marks(), m.app.tasks.skips("alone")[0].job_id) == ([[job_id]], int(job_id))
    # Wind the lease on by its length, instead of waiting a minute.
    db = m.app.repository.db
    jobs = db.tables.jobs
    db.write(lambda tx: tx(jobs.update().values(lease_until=jobs.c.lease_until - int(LIMITED_LEASE * 1e6))))
    assert statuses(m.app, m.app.jobs.wait(int(job_id), 30)) == ["lost", "success"]
    wait_until(lambda: len(m.marks()) > 2)


def test_a_job_that_kills_its_worker_fails_alone_among_a_thousand_good_ones(define, start):
    m = define("""
        import psutil

        @app.task(retry_delay=0)
        def work(n: int):
            if n == 500:
                psutil.Process(os.getsid(0)).parent().kill()  # The worker's fork server leads the session.
                time.sleep(1000)
    """)
    poison = m.work.enqueue_many({"n": n} for n in range(1001))[500]
    for _ in range(3):
        node = start(m)
        wait_until(lambda pid=node.pid: not is_alive(pid), timeout=40)
    start(m)
    assert statuses(m.app, m.app.jobs.wait(poison.id, 40)) == ["lost"] * 3
    wait_until(lambda: successes(m.app, "work") == 1000, timeout=60)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_shutdown_lets_a_short_job_end_and_requeues_a_long_one(define, start, number):
    m = define("""
        @app.task
        def short(): mark(os.getpid()); until("go")

        @app.task
        def long(): mark(os.getpid()); until("never")

        @app.task
        async def long_async(): mark(os.getpid()); await asyncio.sleep(1000)

        @app.task(max_attempts=1)
        def only_once(): mark(os.getpid()); until("never")
    """)
    jobs = [task.enqueue() for task in (m.short, m.long, m.long_async, m.only_once)]
    node = start(m, "worker", "--grace", "5")
    wait_until(lambda: len(m.marks()) == 4)
    family = psutil.Process(node.pid).children(recursive=True)
    node.signal(number)
    seen_at = m.app.status().workers[0].seen_at
    wait_until(lambda: m.app.status().workers[0].seen_at > seen_at, message="heartbeats go on")
    (m.HERE / "go").touch()
    wait_until(lambda: not is_alive(node.pid))
    states = [(job.state, job.attempts, *statuses(m.app, job)) for job in (m.app.jobs.get(job.id) for job in jobs)]
    requeued = ("pending", 0, "interrupted")
    assert states == [("completed", 1, "success"), requeued, requeued, ("failed", 1, "interrupted")]
    assert not any(is_alive(process.pid) for process in family)
    assert not m.app.status().running


def test_a_frozen_workers_child_starts_no_job_later_than_its_rate_limit_has_counted(define, start):
    m = define("""
        import signal

        @app.task(rate_limit="1000000/s")
        def work(n: int, worker: int):
            if n == 0:
                os.kill(worker, signal.SIGSTOP)
                time.sleep(0.3)
                mark(n, os.getpid())
            elif (HERE / "watch").exists():
                mark(n, os.getpid())
    """)
    node = start(m)
    m.work.enqueue_many([{"n": -1, "worker": 0}] * 500)
    wait_until(lambda: len(m.app.jobs.list("completed", limit=1000)) == 500)
    (m.HERE / "watch").touch()
    m.work.enqueue_many({"n": n, "worker": node.pid} for n in range(20))
    [[_, child]] = wait_until(lambda: m.marks("0"))
    wait_until(lambda: psutil.Process(int(child)).status() == psutil.STATUS_SLEEPING)
    assert [n for n, pid in m.marks() if pid == child] == ["0"]
    node.signal(signal.SIGCONT)
    wait_until(lambda: len(m.app.jobs.list("completed", limit=1000)) == 520)
    assert sorted(int(n) for n, _ in m.marks()) == list(range(20))
