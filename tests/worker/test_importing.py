"""The app is imported once, in one version, and its children share only what is safe to share."""

import os
import shutil
import sys

import psutil
import pytest

from tests.support.apps import is_alive, statuses
from tests.support.nodes import Node
from tests.support.waiting import wait_until
from tickwatch import ConfigurationError, Worker
from tickwatch.testing import EventRecorder

IN_CHILD = f"os.getpid() != {os.getpid()}"
THREAD = "import threading; threading.Thread(target=time.sleep, args=[99], name='poller', daemon=True).start()"
SIDE_BY_SIDE = """
        def meet(count):
            mark("in")
            while len(marks("in")) < count:
                time.sleep(0.01)
"""


def results(m, jobs):
    return [m.app.jobs.wait(job.id, 30).result for job in jobs]


def test_children_share_one_import_and_have_their_own_random_numbers_and_logs(define):
    m = define(f"""
        import random, numpy, sqlalchemy
        {SIDE_BY_SIDE}
        if {IN_CHILD}:
            mark("imported")
            logging.basicConfig(handlers=[logging.FileHandler(HERE / "log", "w"), logging.StreamHandler()])
            app.events.listen("task.dispatched")(lambda event: None)
            app.enqueue("elsewhere")
        engine = sqlalchemy.create_engine("postgresql://unconnected")
        numpy.ones((300, 300)) @ numpy.ones((300, 300))
        generators = [random, random.Random(), numpy.random, numpy.random.default_rng()]
        seeded = [random.Random(1), numpy.random.default_rng(1)]

        @app.task
        def draw(n: int):
            meet(3)
            logging.warning("job %s", n)
            return [[each.random() for each in group] for group in (generators, seeded)]
    """)
    jobs = m.draw.enqueue_many({"n": n} for n in range(3))
    with Worker(m.app):
        drawn = results(m, jobs)
    assert len(m.marks("imported")) == 1
    assert len({number for own, _ in drawn for number in own}) == 12
    assert [seeded for _, seeded in drawn] == [[each.random() for each in m.seeded]] * 3
    assert [m.app.jobs.log(job.id) for job in jobs] == [f"WARNING:root:job {n}\n" for n in range(3)]


def test_children_import_afresh_and_say_why_when_a_fork_would_share_or_lose_something(define):
    m = define(f"""
        import multiprocessing, socket, sqlite3, tempfile
        {SIDE_BY_SIDE}
        if {IN_CHILD}:
            mark("imported")
            {THREAD}
            server = socket.create_server(("127.0.0.1", 0))
            client = socket.create_connection(server.getsockname())
            database = sqlite3.connect(HERE / "own.db")
            loop, lock = asyncio.new_event_loop(), multiprocessing.get_context("fork").Lock()
            folder, helper = tempfile.TemporaryDirectory(dir=HERE), subprocess.Popen(["sleep", "99"])

        @app.task
        def threads():
            meet(2)
            return "poller" in [thread.name for thread in threading.enumerate()]
    """)
    with EventRecorder(m.app) as recorder, Worker(m.app, concurrency=2):
        assert results(m, m.threads.enqueue_many([{}] * 2)) == [True, True]
    [event] = recorder.named("worker.import_not_shared")
    expected = ["'poller'", "to 127.0.0.1:", "own.db", "event loop", "shared memory", "temporary directory", "'sleep'"]
    assert [words for words in expected if words not in " ".join(event.leftovers)] == []
    assert len(m.marks("imported")) == 2


@pytest.mark.parametrize("leftover", ["pass", THREAD], ids=["shared", "afresh"])
def test_a_worker_runs_one_version_of_the_code_even_after_its_fork_server_dies(define, tmp_path, leftover):
    (tmp_path / "billing").mkdir()
    (tmp_path / "billing/rates.py").write_text("VERSION = 1")
    (tmp_path / "lazy_helper.py").write_text("VERSION = 1")
    m = define(f"""
        if {IN_CHILD}:
            {leftover}

        @app.task(max_attempts=1)
        def charge():
            import billing.rates, lazy_helper
            return [billing.rates.VERSION, lazy_helper.VERSION]

        @app.task
        def family(): return os.getppid(), os.getpid()
    """)
    with Worker(m.app, concurrency=1):
        [(fork_server, child)] = results(m, [m.family.enqueue()])
        shutil.rmtree(tmp_path / "billing")
        (tmp_path / "lazy_helper.py").write_text("VERSION = 2")
        (tmp_path / f"{m.__name__}.py").write_text("half written (")
        assert results(m, [m.charge.enqueue()]) == [[1, 1]]
        psutil.Process(fork_server).kill()
        wait_until(lambda: not is_alive(child) and not psutil.pid_exists(fork_server))
        assert results(m, [m.family.enqueue()]) != [[fork_server, child]]
        assert results(m, [m.charge.enqueue()]) == [[1, 1]]


def cannot_start(app):
    return app.status().workers[0].profile.cannot_start


def test_a_worker_that_cannot_start_children_says_why_takes_no_jobs_and_recovers(define):
    m = define("""
        if (HERE / "away").exists():
            raise ConnectionError("the secrets service is away")

        @app.task(max_concurrency=4)
        def work(): ...
    """)
    (m.HERE / "away").touch()
    job = m.work.enqueue()
    with Worker(m.app):
        assert wait_until(lambda: cannot_start(m.app)).cause == "import_failed"
        assert "importing the app raised ConnectionError" in m.app.tasks.explain("work").summary
        (m.HERE / "away").unlink()
        assert statuses(m.app, m.app.jobs.wait(job.id, 30)) == ["success"]
        wait_until(lambda: cannot_start(m.app) is None)


def test_one_failed_start_is_forgotten_although_no_job_needs_another_child(define):
    m = define(f"""
        if {IN_CHILD}:
            {THREAD}
            mark("import")
            assert len(marks("import")) != 2

        @app.task
        def work(): until("go")
    """)
    with EventRecorder(m.app) as recorder, Worker(m.app, concurrency=2) as worker:
        jobs = m.work.enqueue_many([{}] * 2)
        wait_until(lambda: recorder.named("scheduler.failed"))
        (m.HERE / "go").touch()
        results(m, jobs)
        wait_until(lambda: len(m.marks("import")) == 3)
        assert (cannot_start(m.app), worker.stalled_loops()) == (None, [])


def test_an_import_that_hangs_is_named_and_ends_with_the_worker(define):
    m = define(f"""
        if {IN_CHILD}:
            {THREAD}
        mark(os.getpid())
        if len(marks()) > 2:
            mark("hanging", os.getpid(), subprocess.Popen(["sleep", "1000"]).pid)
            time.sleep(1000)

        @app.task
        def work(): ...
    """)
    job = m.work.enqueue()
    with Node(m.HERE, "-A", m.__name__, "worker") as node:
        node.wait_ready()
        assert wait_until(lambda: cannot_start(m.app), 60).cause == "import_hangs"
        node.kill()
        wait_until(lambda: not any(map(is_alive, m.marks("hanging")[0][1:])), 5)
    assert m.app.jobs.get(job.id).attempts == 0


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_lazily_loaded_models_stay_loaded_and_a_leak_beside_them_is_caught(define, kind):
    m = define(f"""
        import functools
        leaked = []

        @functools.cache
        def model(number):
            mark("loaded")
            return b"x" * 60_000_000

        @app.task
        {kind} predict(load: int = 1, leak: int = 0):
            leaked.append(b"x" * leak)
            time.sleep(0.01)
            return load and len(model(load))
    """)
    with EventRecorder(m.app) as recorder, Worker(m.app, concurrency=1, max_memory_growth=50):
        for load in (0, 1, 2, 1, 2):
            results(m, [m.predict.enqueue(load)])
        assert (len(m.marks("loaded")), recorder.named("worker.child_replaced")) == (2, [])
        for _ in range(4):
            results(m, [m.predict.enqueue(leak=20_000_000)])
    [replaced] = recorder.named("worker.child_replaced")
    assert ("max_memory_growth is 50" in replaced.reason, len(m.marks("loaded"))) == (True, 3)


def test_a_changed_library_is_named_and_uses_no_attempt(monkeypatch, define, tmp_path):
    library = tmp_path / "site-packages" / "installed_library.py"
    library.parent.mkdir()
    library.write_text("VERSION = 1")
    monkeypatch.syspath_prepend(library.parent)
    monkeypatch.setattr("site.getusersitepackages", lambda: str(library.parent))
    m = define("""
        import installed_library

        @app.task(max_attempts=1)
        def work(): ...
    """)
    try:
        Worker(m.app).execute()
        library.write_text("VERSION = 'two'")
        job = m.work.enqueue()
        with pytest.raises(ConfigurationError, match=r"installed_library\.py has changed .* Restart the worker"):
            Worker(m.app).execute()
    finally:
        del sys.modules["installed_library"]
    assert m.app.jobs.get(job.id).attempts == 0
