import os
import subprocess
import sys
from collections import Counter

import pytest

from tests.support.apps import statuses
from tests.support.waiting import wait_until
from tickwatch import ConfigurationError, Worker
from tickwatch.testing import EventRecorder


def test_def_and_async_jobs_run_once_each_in_child_processes(define, database_url):
    m = define(
        """
        @app.task
        def plain(n: int): mark("plain", n, os.getpid())

        @app.task
        async def awaited(n: int):
            await asyncio.sleep(0)
            mark("awaited", n, os.getpid())
        """,
        database_url,
    )
    with EventRecorder(m.app) as recorder:
        for task in (m.plain, m.awaited):
            task.enqueue_many({"n": n} for n in range(1500))
        Worker(m.app).execute()
    for kind in ("plain", "awaited"):
        assert sorted(int(n) for _, n, _ in m.marks(kind)) == list(range(1500))
    assert str(os.getpid()) not in {pid for *_, pid in m.marks()}
    assert len(recorder.named("task.started")) == len(recorder.named("task.executed")) == 3000
    assert recorder.named("scheduler.failed") == []


def test_an_execution_records_what_on_call_needs(define):
    m = define("""
        import json

        @app.task(max_attempts=1)
        def parse():
            ballast = b"x" * 80_000_000
            json.loads("{")
    """)
    worker = Worker(m.app)
    [job] = worker.execute(["parse"])
    [run] = m.app.jobs.executions(job.id)
    assert (run.status, run.worker, run.error.type, run.error.file) == (
        "failed",
        worker.id,
        "JSONDecodeError",
        m.__file__,
    )
    assert (m.HERE / m.__file__).read_text().splitlines()[run.error.line - 1].strip() == 'json.loads("{")'
    assert "in parse" in run.error.traceback
    assert run.peak_memory >= max(80_000_000, run.memory)
    assert job.enqueued_at <= run.started_at < run.finished_at


def test_one_slot_takes_jobs_by_priority_across_handlers(define):
    m = define("""
        @app.task
        def a(n: int): mark(n); time.sleep(0.06)

        @app.task
        def b(n: int): mark(n); time.sleep(0.06)
    """)
    for task, priority in ((m.a, 5), (m.b, 3), (m.a, 0), (m.b, 4), (m.a, 1)):
        task.using(priority=priority).enqueue(priority)
    Worker(m.app, concurrency=1).execute()
    assert m.marks() == [["0"], ["1"], ["3"], ["4"], ["5"]]


def test_concurrency_is_reached_and_not_exceeded(define):
    m = define("""
        @app.task
        def plain(): mark("plain"); until("go")

        @app.task
        async def awaited():
            mark("awaited")
            await asyncio.to_thread(until, "go")
    """)
    jobs = m.plain.enqueue_many([{}] * 6) + m.awaited.enqueue_many([{}] * 50)
    with Worker(m.app, concurrency=4, async_concurrency=40):
        wait_until(lambda: len(m.marks()) == 44)
        assert (len(m.marks("plain")), len(m.app.jobs.list("running"))) == (4, 44)
        (m.HERE / "go").touch()
        assert {m.app.jobs.wait(job.id, 30).state for job in jobs} == {"completed"}


def test_a_worker_takes_only_its_queues_and_handlers(define):
    m = define("""
        @app.task
        def work(): ...
    """)
    future, other, ours = m.app.enqueue("next_version"), m.work.using(queue="other").enqueue(), m.work.enqueue()
    Worker(m.app, queues=["scheduler"]).execute()
    assert [statuses(m.app, job) for job in (future, other, ours)] == [[], [], ["success"]]
    assert m.app.jobs.get(future.id).attempts == 0


def test_a_handler_enqueues_into_the_database_that_the_worker_was_given(define, tmp_path):
    m = define("""
        @app.task
        def countdown(n: int):
            if n:
                countdown.enqueue(n - 1)
    """)
    m.app.configure(database=f"sqlite:///{tmp_path / 'chosen.db'}")
    m.countdown.enqueue(3)
    Worker(m.app).execute()
    assert len(m.app.jobs.list("completed")) == 4


def test_fleet_wide_limits_hold_across_workers_and_delay_no_other_task(define, database_url):
    m = define(
        """
        @app.task(max_concurrency=2)
        def capped(): mark("capped", 1); until("go"); mark("capped", -1)

        @app.task(rate_limit="3/h")
        async def rated(): mark("rated")

        @app.task
        def free(): ...
        """,
        database_url,
    )
    capped = m.capped.enqueue_many([{}] * 12)
    m.rated.enqueue_many([{}] * 500)
    with Worker(m.app), Worker(m.app):
        wait_until(lambda: len(m.marks()) == 5)
        assert m.app.jobs.wait(m.free.using(priority=9).enqueue().id, 30).state == "completed"
        (m.HERE / "go").touch()
        for job in capped:
            m.app.jobs.wait(job.id, 30)
    changes = [int(change) for _, change in m.marks("capped")]
    assert (max(sum(changes[:end]) for end in range(25)), len(m.marks("rated"))) == (2, 3)


def test_a_class_and_its_failure_hook_run_in_children(define):
    m = define("""
        class Broken(ScheduledTask):
            options = {"timeout": 0.2, "max_attempts": 2, "retry_delay": 0}
            def handle(self): time.sleep(60)
            def failed(self, error): mark(error.task, error.attempt, error.status)
    """)
    m.app.register(m.Broken)
    Worker(m.app).execute(["Broken"])
    assert m.marks() == [["Broken", "2", "timeout"]]


SCRIPT = """
from tickwatch import Scheduler, Worker
app = Scheduler()

@app.task
def greet(): return "hello"

{guard}:
    job = greet.enqueue()
    Worker(app).execute()
    print(app.jobs.get(job.id).result, len(app.jobs.list()))
"""


@pytest.mark.parametrize(("guard", "expected"), [("if __name__ == '__main__'", "hello 1"), ("if True", "__main__")])
def test_a_single_script_works_or_says_that_it_needs_a_main_guard(tmp_path, guard, expected):
    (tmp_path / "script.py").write_text(SCRIPT.format(guard=guard))
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert expected in (done.stdout or done.stderr.splitlines()[-1])


def test_an_app_that_children_cannot_import_uses_up_no_attempts(define):
    m = define(f"""
        assert os.getpid() == {os.getpid()}, "only here"

        @app.task(max_attempts=1)
        def work(): ...
    """)
    job = m.work.enqueue()
    with pytest.raises(ConfigurationError, match="only here"):
        Worker(m.app).execute()
    assert m.app.jobs.get(job.id).attempts == 0


def test_a_single_attempt_is_claimed_only_when_a_child_is_ready_to_start_it(define):
    m = define(f"""
        if os.getpid() != {os.getpid()} and marks():
            mark("importing")
            until("go")

        @app.task(max_attempts=1)
        def once(): mark("in"); until("go")
    """)
    jobs = m.once.enqueue_many([{}] * 4)
    with Worker(m.app):
        wait_until(lambda: m.marks("importing") or len(m.marks("in")) == 4)
        wait_until(lambda: len(m.app.jobs.list("running")) == len(m.marks("in")))
        (m.HERE / "go").touch()
        assert {m.app.jobs.wait(job.id, 30).state for job in jobs} == {"completed"}


ORDINARY = """
import asyncio, functools, io, multiprocessing, os, statistics, sys
from concurrent.futures import ThreadPoolExecutor
from tickwatch import *

other, app = Scheduler("sqlite:///other.db"), Scheduler("sqlite:///ours.db")
other.task(name="twin")(lambda: "other")
app.task(name="twin")(lambda: "ours")
app.task(name="borrowed")(functools.partial(statistics.mean, [1, 3]))

@app.task
def wanderer():
    os.chdir("..")
    app.enqueue("stays")

@app.task
def stays(): return os.path.exists("script.py")

@app.task
def rewraps():
    io.TextIOWrapper(sys.stdout.buffer)
    print("still open")

@app.task
def threaded(): return ThreadPoolExecutor().submit(lambda: current_job().task).result()

@app.task
def forks():
    if pid := os.fork():
        os.waitpid(pid, 0)
    return bool(pid)

def double(n): return 2 * n

@app.task
def spawns():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.map(double, [4])

def blocking(function):
    return functools.wraps(function)(lambda: asyncio.run(function()))

@app.task
@blocking
async def wrapped(): return "unwrapped"

def factory():
    @app.register
    class Local(ScheduledTask):
        def handle(self): return "local"

factory()

if __name__ == "__main__":
    for name in app.registry.handlers:
        app.enqueue(name)
    Worker(app, concurrency=1).execute()
    print(sorted((job.task, job.result, job.error) for job in app.jobs.list()))
"""


def test_handlers_may_do_what_ordinary_code_does(tmp_path):
    (tmp_path / "script.py").write_text(ORDINARY)
    output = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True)
    results = [
        ("Local", "local"),
        ("borrowed", 2),
        ("forks", True),
        ("rewraps", None),
        ("spawns", [8]),
        ("stays", True),
    ]
    results += [
        ("stays", True),
        ("threaded", "threaded"),
        ("twin", "ours"),
        ("wanderer", None),
        ("wrapped", "unwrapped"),
    ]
    assert output.splitlines() == ["still open", str([(*result, None) for result in results])]


@pytest.mark.parametrize("kind", ["make_url", "create_engine"])
def test_a_database_given_as_an_object_reaches_the_children(define, kind):
    m = define(f"""
        import sqlalchemy
        app = Scheduler(sqlalchemy.{kind}(app.database))

        @app.task
        def work(n: int = 1):
            if n:
                work.enqueue(0)
    """)
    m.work.enqueue()
    Worker(m.app).execute()
    assert len(m.app.jobs.list("completed")) == 2


def test_jobs_that_turn_a_little_slower_do_not_stay_in_line_behind_one_another(define):
    m = define("""
        @app.task
        def work(slow: bool):
            if slow:
                mark("slow", os.getpid())
                time.sleep(0.02)
    """)
    m.work.enqueue_many([{"slow": False}] * 3_000 + [{"slow": True}] * 300)
    Worker(m.app, concurrency=8).execute()
    assert max(Counter(map(tuple, m.marks("slow"))).values()) < 120
