import pytest

from tests.support.apps import successes
from tests.support.schemas import execute
from tests.support.waiting import wait_until
from tickwatch import Scheduler, Worker
from tickwatch.testing import EventRecorder, run_jobs

WORK = """
    @app.task
    def work(n: int): mark("work", n); return n
"""


def reset_ids(url):
    if url.startswith("sqlite"):
        execute(url, "DELETE FROM sqlite_sequence")
    for table in ("jobs", "tasks", "skips"):
        if url.startswith("postgres"):
            execute(url, f"ALTER SEQUENCE tickwatch_{table}_id_seq RESTART")
        elif url.startswith("mysql"):
            execute(url, f"ALTER TABLE tickwatch_{table} AUTO_INCREMENT = 1")


def refuse_history(url, condition):
    if url.startswith("sqlite"):
        trigger = f"BEFORE INSERT ON tickwatch_history WHEN new.{condition} BEGIN SELECT RAISE(ABORT, 'picky'); END"
        execute(url, f"CREATE TRIGGER picky {trigger}")
        return lambda: execute(url, "DROP TRIGGER picky")
    execute(url, f"ALTER TABLE tickwatch_history ADD CONSTRAINT picky CHECK (NOT ({condition}))")
    return lambda: execute(url, "ALTER TABLE tickwatch_history DROP CONSTRAINT picky")


def test_ids_that_were_reset_go_on_after_the_highest_at_the_next_start(database_url, caplog):
    before, after = Scheduler(database_url), Scheduler(database_url)
    before.task(name="work")(lambda: None).enqueue_many([{}] * 5)
    run_jobs(before)
    before.close()
    reset_ids(database_url)
    for name in ("work", "other"):
        after.task(name=name)(lambda: None)
    assert after.enqueue("work").id == 6
    after.tasks.sync()
    assert after.tasks.get("other").id > after.tasks.get("work").id
    assert "ids of tickwatch_jobs had been reset" in caplog.text
    after.close()


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_jobs_that_were_given_used_ids_still_finish_and_no_execution_is_lost(request, database):
    app = Scheduler(url := request.getfixturevalue(f"{database}_url"))
    work = app.task(name="work")(lambda n: n)
    work.enqueue_many([{"n": 1}] * 3)
    run_jobs(app)
    reset_ids(url)
    assert [job.id for job in work.enqueue_many([{"n": 2}] * 2)] == [1, 2]
    run_jobs(app)
    assert [(app.jobs.get(n).state, app.jobs.get(n).result) for n in (1, 2)] == [("completed", 2)] * 2
    assert (len(app.tasks.history("work")), work.enqueue(3).id) == (5, 4)
    app.close()


def test_an_outcome_that_is_refused_holds_up_no_other_and_is_reported_until_it_is_stored(
    define, database_url, monkeypatch
):
    monkeypatch.setattr("tickwatch.worker.recorder.refused.RETRY_AFTER", 0.1)
    m = define(WORK, database_url)
    bad = m.work.enqueue_many({"n": n} for n in range(40))[17]
    accept = refuse_history(database_url, f"job_id = {bad.id}")
    with EventRecorder(m.app) as recorder, Worker(m.app, concurrency=2):
        wait_until(lambda: successes(m.app, "work") == 39 and len(recorder.named("scheduler.failed")) > 1)
        message = str(recorder.named("scheduler.failed")[0].error)
        assert (f"job {bad.id} (work) cannot be stored" in message, "picky" in message) == (True, True)
        accept()
        assert m.app.jobs.wait(bad.id, 30).result == 17
    assert sorted(int(n) for _, n in m.marks("work")) == list(range(40))


def test_a_result_that_is_refused_is_left_out(define, sqlite_url):
    m = define(WORK)
    jobs = m.work.enqueue_many({"n": n} for n in range(3))
    refuse_history(sqlite_url, "result = '1'")
    with Worker(m.app, concurrency=1):
        first, second, third = (m.app.jobs.wait(job.id, 30) for job in jobs)
    assert (first.result, second.state, second.result[:12], third.result) == (0, "completed", "[not stored]", 2)


def test_a_loss_that_is_refused_holds_up_no_other(define, sqlite_url):
    m = define(WORK)
    bad, *others = m.work.enqueue_many({"n": n} for n in range(4))
    refuse_history(sqlite_url, f"job_id = {bad.id}")
    execute(sqlite_url, "UPDATE tickwatch_jobs SET phase = 2, attempts = 1, lease = 1, lease_until = 1, leased_at = 1")
    with EventRecorder(m.app) as recorder, Worker(m.app, concurrency=1):
        assert [m.app.jobs.wait(job.id, 60).state for job in others] == ["completed"] * 3
    assert f"loss of job {bad.id} cannot be stored" in str(recorder.named("scheduler.failed")[0].error)
