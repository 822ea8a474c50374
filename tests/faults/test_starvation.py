import time

from tests.support.apps import successes
from tests.support.waiting import wait_until
from tickwatch import Worker


def test_a_flooded_queue_does_not_hold_up_a_quiet_one(define):
    m = define("""
        @app.task(queue="flooded", priority=-5)
        def flood(): time.sleep(0.01)

        @app.task(queue="quiet", max_attempts=1)
        def quiet(): ...
    """)
    m.flood.enqueue_many([{}] * 20_000)
    with Worker(m.app, concurrency=2):
        wait_until(lambda: m.app.tasks.history("flood"))
        assert m.app.jobs.wait(m.quiet.enqueue().id, 20).state == "completed"
    assert m.app.tasks.stats("flood").total_executions < 2000


def test_jobs_claimed_behind_one_that_turns_slow_go_to_another_worker(define):
    m = define("""
        @app.task
        def work(n: int):
            mark(n)
            if n == 900:
                until("go")
    """)
    m.work.enqueue_many({"n": n} for n in range(1500))
    with Worker(m.app, concurrency=1):
        wait_until(lambda: m.marks("900") and len(m.app.jobs.list("running")) == 1)
        with Worker(m.app, concurrency=1):
            wait_until(lambda: successes(m.app, "work") == 1499)
        (m.HERE / "go").touch()
    assert len(m.marks()) == 1500
    assert {job.attempts for job in m.app.jobs.list(limit=2000)} == {1}


def test_two_workers_share_long_jobs(define):
    m = define("""
        @app.task
        def work(): mark(os.getppid()); until("go")
    """)
    m.work.enqueue_many([{}] * 20)
    with Worker(m.app, concurrency=3), Worker(m.app, concurrency=3):
        wait_until(lambda: len(m.marks()) == 6)
        assert (len(m.marks(m.marks()[0][0])), len(m.app.jobs.list("running"))) == (3, 6)
        (m.HERE / "go").touch()


def test_large_jobs_are_not_claimed_faster_than_their_outcomes_are_stored(define, monkeypatch):
    m = define("""
        @app.task
        def work(text: str): ...
    """)
    claims, batches = m.app.repository.claims, []
    finish = claims.finish

    def slow_finish(outcomes):
        batches.append(len(outcomes))
        time.sleep(0.5)
        return finish(outcomes)

    monkeypatch.setattr(claims, "finish", slow_finish)
    m.work.enqueue_many([{"text": "x" * 250_000}] * 300)
    Worker(m.app, concurrency=1).execute()
    assert sum(batches) == 300
    assert max(batches) < 80
