import psutil

from tests.support.apps import is_alive, statuses
from tests.support.waiting import wait_until
from tickwatch import Worker
from tickwatch.testing import EventRecorder


def test_a_timeout_ends_the_code_and_whatever_it_started(define):
    m = define("""
        import re, socket

        @app.task(timeout=0.5, max_attempts=1)
        def stuck(how: str):
            mark(os.getpid())
            if how == "socket":
                try:
                    (pair := socket.socketpair())[0].recv(1)
                finally:
                    print("cleaned up")
            elif how == "regex":
                re.match("(a+)+$", "a" * 99 + "b")
            elif how == "gil":
                sum(range(10**13))
            elif how == "deaf":
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
                while True:
                    time.sleep(1)
            elif how == "swallows":
                try:
                    time.sleep(1000)
                except BaseException:
                    return "fine"
            else:
                mark(subprocess.Popen(["sleep", "1000"]).pid)
                mark(subprocess.Popen(["sleep", "1000"], start_new_session=True).pid)
                time.sleep(1000)

        @app.task(timeout=0.5, max_attempts=1)
        async def stuck_async(how: str):
            if how == "thread":
                mark(os.getpid())
                await asyncio.to_thread(time.sleep, 1000)
            mark((await asyncio.create_subprocess_exec("sleep", "1000")).pid)
            await asyncio.sleep(1000)

        @app.task
        def fine(): ...
    """)
    jobs = [m.stuck.enqueue(how) for how in ("socket", "regex", "gil", "deaf", "swallows", "spawns")]
    jobs += [m.stuck_async.enqueue(how) for how in ("thread", "spawns")]
    with Worker(m.app, concurrency=3):
        assert m.app.jobs.wait(m.fine.using(priority=1).enqueue().id, 60).state == "completed"
        assert [m.app.jobs.wait(job.id, 30).error.type for job in jobs] == ["Timeout"] * 8
        wait_until(lambda: not any(is_alive(pid) for [pid] in m.marks()), timeout=5)
    assert (len(m.marks()), m.app.jobs.log(jobs[0].id)) == (10, "cleaned up\n")
    assert ".recv(1)" in m.app.jobs.get(jobs[0].id).error.traceback


def test_a_job_that_blocks_the_event_loop_costs_its_neighbours_no_attempt(define):
    m = define("""
        @app.task(timeout=2, max_attempts=2)
        async def neighbour():
            mark("in")
            while not marks("blocking"):
                await asyncio.sleep(0.01)

        @app.task(timeout=2, max_attempts=1)
        async def blocker():
            mark("blocking")
            time.sleep(1000)
    """)
    with Worker(m.app):
        neighbours = m.neighbour.enqueue_many([{}] * 5)
        wait_until(lambda: len(m.marks()) == 5)
        assert m.app.jobs.wait(m.blocker.enqueue().id, 30).error.type == "Timeout"
        for job in neighbours:
            assert (m.app.jobs.wait(job.id, 30).attempts, statuses(m.app, job)) == (1, ["success"])


def test_jobs_that_end_their_process_fail_alone_among_a_thousand_good_ones(define):
    m = define("""
        import ctypes

        def act(n):
            if n == 300: ctypes.string_at(0)
            if n == 500: os._exit(7)
            if n == 700: sys.exit(3)
            mark(current_job().task, n)

        @app.task(retry_delay=0)
        def plain(n: int): act(n)

        @app.task(retry_delay=0)
        async def awaited(n: int): act(n)
    """)
    for task in (m.plain, m.awaited):
        task.enqueue_many({"n": n} for n in range(1003))
    Worker(m.app).execute()
    for name in ("plain", "awaited"):
        failed = sorted((job.args["n"], job.attempts, str(job.error)) for job in m.app.jobs.list("failed", name))
        assert failed == [
            (300, 3, "ProcessLost: The job's process was killed by SIGSEGV."),
            (500, 3, "ProcessLost: The job's process exited with status 7."),
            (700, 3, "SystemExit: 3"),
        ]
        assert [job.attempts for job in m.app.jobs.list("completed", name, limit=2000)] == [1] * 1000
        assert len(m.marks(name)) == 1000


def test_cancelling_kills_a_running_job(define):
    m = define("""
        @app.task(on_failure=lambda error: mark("hook"))
        def plain():
            mark(subprocess.Popen(["sleep", "1000"]).pid)
            time.sleep(1000)

        @app.task
        async def awaited():
            mark((await asyncio.create_subprocess_exec("sleep", "1000")).pid)
            await asyncio.sleep(1000)
    """)
    jobs = [m.plain.enqueue(), m.awaited.enqueue()]
    with EventRecorder(m.app) as recorder, Worker(m.app):
        wait_until(lambda: len(m.marks()) == 2)
        for job in jobs:
            m.app.jobs.cancel(job.id)
            assert (m.app.jobs.wait(job.id, 10).state, statuses(m.app, job)) == ("cancelled", ["cancelled"])
        wait_until(lambda: not any(is_alive(pid) for [pid] in m.marks()), timeout=5)
    assert [(event.status, event.will_retry) for event in recorder.named("task.failed")] == [("cancelled", False)] * 2


def test_memory_levels_off_under_failing_jobs_and_a_leaking_child_is_replaced(define):
    m = define("""
        leaked = []

        @app.task(max_attempts=2, retry_delay=0)
        def failing():
            large = b"x" * 1_000_000
            raise ValueError

        @app.task
        def leaking():
            leaked.append(b"x" * 30_000_000)
            time.sleep(0.06)
            return os.getpid()
    """)
    m.failing.enqueue_many([{}] * 1000)
    Worker(m.app, concurrency=1).execute()
    assert max(run.peak_memory for run in m.app.tasks.history("failing", 2000)) < 100_000_000
    jobs = m.leaking.enqueue_many([{}] * 9)
    Worker(m.app, concurrency=1, max_memory_growth=50).execute()
    assert len({m.app.jobs.get(job.id).result for job in jobs}) == 3


def test_a_worker_outlives_its_fork_server(define):
    m = define("""
        @app.task
        def work():
            mark(os.getppid(), os.getpid())
            if current_job().attempt == 1:
                time.sleep(1000)
    """)
    job = m.work.enqueue()
    with Worker(m.app):
        [[fork_server, child]] = wait_until(m.marks)
        psutil.Process(int(fork_server)).kill()
        m.app.jobs.wait(job.id, 30)
    assert (statuses(m.app, job), is_alive(child)) == (["lost", "success"], False)


def test_an_async_jobs_subtasks_end_with_it_and_count_as_its_own_when_they_block(define):
    m = define("""
        async def forever():
            try:
                await asyncio.sleep(1000)
            finally:
                mark("ended")

        async def block():
            mark("blocking")
            time.sleep(1000)

        @app.task(timeout=0.2, max_attempts=1)
        async def spawner(): await asyncio.wait([asyncio.create_task(forever())])

        @app.task(timeout=3, max_attempts=1)
        async def blocker(): await asyncio.gather(block())

        @app.task(timeout=0.5, max_attempts=1)
        async def latecomer(): ...
    """)
    with Worker(m.app):
        assert (m.app.jobs.wait(m.spawner.enqueue().id, 30).error.type, m.marks()) == ("Timeout", [["ended"]])
        blocker = m.blocker.enqueue()
        wait_until(lambda: m.marks("blocking"))
        assert statuses(m.app, m.app.jobs.wait(m.latecomer.enqueue().id, 30)) == ["success"]
        assert statuses(m.app, m.app.jobs.wait(blocker.id, 30)) == ["timeout"]
