import pytest

from tests.support.apps import statuses
from tests.support.waiting import wait_until
from tickwatch import ConfigurationError, ConflictError, Worker
from tickwatch.testing import EventRecorder

TASKS = """
    @app.task
    def fine(): ...

    @app.task
    def broken(): raise ValueError("no")

    @app.task
    def blocked(): mark("in"); until("go")
"""


def test_a_worker_stops_at_its_limit_of_jobs(define):
    m = define(TASKS)
    m.fine.enqueue_many([{}] * 500)
    Worker(m.app, limit=37).execute(wait=True)
    assert (len(m.app.jobs.list("completed")), m.app.jobs.list("running")) == (37, [])


def test_a_worker_stops_at_its_limit_of_failures_or_time(define):
    m = define(TASKS)
    m.broken.enqueue_many([{}] * 2)
    worker = Worker(m.app, failure_limit=2)
    worker.execute(wait=True)
    assert ([error.cause.message for error in worker.failed_tasks], worker.last_executed_task) == (["no"] * 2, "broken")
    idle = Worker(m.app, time_limit=0.1)
    idle.execute(wait=True)
    assert (idle.is_running, m.app.status().running) == (False, False)


def test_named_tasks_run_once_and_leave_other_due_jobs_alone(define):
    m = define(TASKS)
    others = [m.fine.enqueue(), m.broken.enqueue()]
    worker = Worker(m.app)
    for _ in range(2):
        fine, broken = worker.execute(["fine", "broken"])
        assert (fine.state, broken.state, broken.attempts) == ("completed", "pending", 1)
    assert [statuses(m.app, job) for job in others] == [[], []]


def test_a_named_task_waits_its_turn_behind_an_earlier_job(define):
    m = define(TASKS)
    earlier = m.app.tasks.run_now("fine")
    [job] = Worker(m.app).execute(["fine"])
    assert (job.state, statuses(m.app, earlier)) == ("completed", ["success"])


def test_a_named_task_that_cannot_run_is_refused_and_nothing_is_stored(define):
    m = define(TASKS)
    m.app.tasks.disable("broken")
    with pytest.raises(ConflictError, match="disabled"):
        Worker(m.app).execute(["fine", "broken"])
    m.app.maintenance(True)
    with pytest.raises(ConflictError, match="Maintenance"):
        Worker(m.app).execute(["fine"])
    assert (m.app.jobs.list(), m.app.workers) == ([], ())


def test_a_background_worker_shows_its_locks_and_restarts_afresh(define):
    m = define(TASKS)
    recorder, worker = EventRecorder(m.app), Worker(m.app)
    worker.start()
    with pytest.raises(ConflictError, match="already"):
        worker.start()
    m.broken.enqueue()
    job = m.app.tasks.run_now("blocked")
    wait_until(lambda: m.marks() and worker.failed_tasks)
    assert (worker.lock_registry, m.app.status().active_locks) == ({"blocked": job.id}, 1)
    (m.HERE / "go").touch()
    worker.restart()
    assert (worker.is_running, worker.failed_tasks, worker.last_executed_task) == (True, [], None)
    assert m.app.jobs.wait(m.fine.enqueue().id, 30).state == "completed"
    worker.stop()
    names = [name.removeprefix("worker.") for name in recorder.names if name.startswith("worker.")]
    assert names == ["started", "stopped", "started", "restarted", "stopped"]


def test_a_fork_is_independent_and_knows_its_origin(app):
    recorder, worker = EventRecorder(app), Worker(app, concurrency=2, grace=5)
    fork = worker.fork(concurrency=7)
    assert (fork.configuration.concurrency, fork.configuration.grace, worker.configuration.concurrency) == (7, 5, 2)
    assert (fork.configuration.is_fork, fork.configuration.forked_from, worker.configuration.is_fork) == (
        True,
        worker,
        False,
    )
    assert [(event.worker, event.forked_from) for event in recorder.events] == [(fork.id, worker.id)]


@pytest.mark.parametrize(("options", "message"), [({"concurency": 1}, "Did you mean"), ({"concurrency": 0}, "above 0")])
def test_a_bad_worker_option_is_refused(app, options, message):
    with pytest.raises(ConfigurationError, match=message):
        Worker(app, **options)


def test_a_worker_that_runs_no_jobs_still_makes_them(define):
    m = define("""
        @app.task(every=0.1)
        def often(): ...
    """)
    with Worker(m.app, run_jobs=False):
        wait_until(lambda: m.app.tasks.skips("often"))
    assert [(job.state, job.attempts) for job in m.app.jobs.list()][-1] == ("pending", 0)
