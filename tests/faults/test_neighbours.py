"""No job pays for another."""

import subprocess
import time

import pytest

from tests.support.apps import is_alive, statuses
from tests.support.nodes import COMMAND
from tests.support.waiting import wait_until
from tickwatch import Worker
from tickwatch.testing import EventRecorder


def test_a_crash_in_a_thread_uses_up_only_the_culprits_attempts(define):
    m = define("""
        import ctypes

        @app.task(max_attempts=2, retry_delay=0)
        async def convert(n: int):
            if n == 10:
                await asyncio.to_thread(lambda: (time.sleep(0.1), ctypes.string_at(0)))
            await asyncio.sleep(0.5)
    """)
    jobs = m.convert.enqueue_many({"n": n} for n in range(21))
    Worker(m.app).execute()
    culprit = m.app.jobs.get(jobs.pop(10).id)
    assert (culprit.state, culprit.attempts, culprit.error.type) == ("failed", 2, "ProcessLost")
    assert {(job.state, job.attempts) for job in (m.app.jobs.get(job.id) for job in jobs)} == {("completed", 1)}


def test_a_timeout_in_a_thread_lets_neighbours_finish_and_is_stored_once_the_thread_is_dead(define):
    m = define("""
        @app.task(max_attempts=1)
        async def neighbour():
            mark(os.getpid())
            while not (HERE / "go").exists():
                await asyncio.sleep(0.01)

        @app.task(timeout=0.2, max_attempts=1)
        async def stuck(): await asyncio.to_thread(time.sleep, 1000)

        @app.task
        async def newcomer(): return os.getpid()
    """)
    with EventRecorder(m.app) as recorder, Worker(m.app):
        neighbour = m.neighbour.enqueue()
        [[pid]] = wait_until(m.marks)
        stuck = m.stuck.enqueue()
        [replaced] = wait_until(lambda: recorder.named("worker.child_replaced"))
        assert (replaced.pid, f"job {stuck.id} of stuck" in replaced.reason) == (int(pid), True)
        assert m.app.jobs.wait(m.newcomer.enqueue().id, 30).result != int(pid)
        assert m.app.jobs.get(stuck.id).state == "running"
        (m.HERE / "go").touch()
        assert (m.app.jobs.wait(stuck.id, 30).error.type, is_alive(pid)) == ("Timeout", False)
    assert statuses(m.app, neighbour) == ["success"]


def test_a_blocked_loop_delays_no_cancel_and_times_out_no_other_job(define):
    m = define("""
        @app.task
        async def blocker(): mark("blocking"); until("go")

        @app.task
        async def victim():
            mark("in", (await asyncio.create_subprocess_exec("sleep", "1000")).pid)
            try:
                while not (HERE / "go").exists():
                    await asyncio.sleep(0.01)
                mark("went_on")
            finally:
                await asyncio.sleep(0.05)
                mark("cleaned_up")

        @app.task(timeout=1.5, max_attempts=1)
        async def short():
            mark("short")
            while not (HERE / "go").exists():
                await asyncio.sleep(0.01)

        @app.task(max_attempts=1)
        async def newcomer(): mark("newcomer")
    """)
    with Worker(m.app):
        victim, short = m.victim.enqueue(), m.short.enqueue()
        wait_until(lambda: len(m.marks()) == 2)
        began, blocker = time.monotonic(), m.blocker.enqueue()
        wait_until(lambda: m.marks("blocking"))
        newcomer = m.newcomer.enqueue()
        m.app.jobs.cancel(victim.id)
        assert m.app.jobs.wait(victim.id, 10).state == "cancelled"
        wait_until(lambda: not is_alive(m.marks("in")[0][1]))
        assert m.app.jobs.wait(newcomer.id, 10).state == "completed"
        wait_until(lambda: time.monotonic() > began + 2, message="the timeout of `short` to have passed")
        (m.HERE / "go").touch()
        assert [statuses(m.app, m.app.jobs.wait(job.id, 30)) for job in (short, blocker)] == [["success"]] * 2
        wait_until(lambda: m.marks("cleaned_up"))
    assert (m.marks("went_on"), len(m.marks("newcomer"))) == ([], 1)


def test_a_blocked_loop_counts_towards_the_soft_timeout_of_only_the_job_that_blocks_it(define):
    m = define("""
        async def block():
            while not marks("in"):
                await asyncio.sleep(0.01)
            time.sleep(1)
            mark("blocked")

        @app.task(soft_timeout=0.8, max_attempts=1)
        async def blocker():
            await asyncio.create_task(block())
            await asyncio.sleep(0.3)

        @app.task(soft_timeout=0.8, max_attempts=1)
        async def neighbour():
            mark("in")
            while not marks("blocked"):
                await asyncio.sleep(0.01)
            await asyncio.sleep(0.05)
            mark("went_on")
            await asyncio.sleep(20)
    """)
    jobs = [m.blocker.enqueue(), m.neighbour.enqueue()]
    Worker(m.app).execute()
    assert ([m.app.jobs.get(job.id).error.type for job in jobs], len(m.marks("went_on"))) == (["SoftTimeout"] * 2, 1)


def test_a_blocker_that_takes_no_signal_is_killed_at_no_cost_to_its_neighbours(define):
    m = define("""
        @app.task
        async def neighbour():
            mark("in")
            while not marks("blocking"):
                await asyncio.sleep(0.2)

        @app.task(timeout=0.3, max_attempts=1)
        async def blocker():
            mark("blocking")
            sum(range(10**13))
    """)
    with Worker(m.app):
        job = m.neighbour.enqueue()
        wait_until(m.marks)
        assert m.app.jobs.wait(m.blocker.enqueue().id, 30).error.type == "Timeout"
        assert (m.app.jobs.wait(job.id, 30).attempts, statuses(m.app, job)) == (1, ["interrupted", "success"])


@pytest.mark.parametrize("seconds", [0.4, 2.2])
def test_a_rate_limit_counts_real_starts_on_a_blocked_loop(define, seconds):
    m = define(f"""
        @app.task
        async def blocker():
            mark("blocking")
            time.sleep({seconds})

        @app.task(rate_limit="5/s")
        async def call(): return time.monotonic()
    """)
    with Worker(m.app):
        m.blocker.enqueue()
        wait_until(m.marks)
        starts = sorted(m.app.jobs.wait(job.id, 30).result for job in m.call.enqueue_many([{}] * 15))
    assert min(later - earlier for earlier, later in zip(starts, starts[5:], strict=False)) > 0.75


def test_output_that_nobody_reads_holds_up_no_job(define, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    m = define("""
        @app.task(max_attempts=1)
        def chatty():
            for _ in range(3_000):
                print("x" * 10_000)

        @app.task(timeout=0.3, max_attempts=1)
        def timed(): time.sleep(1000)
    """)
    jobs = [m.chatty.enqueue(), m.timed.enqueue()]
    command = [*COMMAND, "-A", m.__name__, "worker"]
    with subprocess.Popen(command, cwd=m.HERE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as worker:
        try:
            assert [statuses(m.app, m.app.jobs.wait(job.id, 30)) for job in jobs] == [["success"], ["timeout"]]
            worker.terminate()
            assert worker.wait(20) == 0
        finally:
            worker.kill()
