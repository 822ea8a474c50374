import asyncio
import os
import threading
from datetime import datetime, timedelta

import pytest
import sqlalchemy
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session

from tests.support.waiting import wait_until
from tickwatch import ConflictError, DuplicateJobError, InvalidArgumentError, Scheduler, UnknownJobError, current_job
from tickwatch.testing import EventRecorder, run_jobs


def echo_task(app):
    @app.task
    def echo(n: int = 0, text: str = ""):
        return n

    return echo


def engine_for(url):
    return sqlalchemy.create_engine(url.replace("mysql://", "mysql+pymysql://"))


def test_a_dated_job_runs_when_its_time_comes(app, clock):
    echo = echo_task(app)
    dated, delayed = echo.using(run_at=clock.now + timedelta(hours=2)).enqueue(1), echo.using(delay=3600).enqueue(2)
    assert run_jobs(app) == []
    clock.advance("1h")
    assert [job.id for job in run_jobs(app)] == [delayed.id]
    clock.advance("1h")
    run_jobs(app)
    assert app.jobs.wait(dated.id, timeout=0).result == 1


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"run_at": datetime(2030, 1, 1)}, "run_at"),  # noqa: DTZ001
        ({"run_at": "tomorrow"}, "run_at"),
        ({"delay": -1}, "delay"),
        ({"key": ""}, "key"),
        ({"key": "k" * 256}, "key"),
        ({"priority": 2**31}, "priority"),
        ({"metadata": {"at": (1,)}}, "metadata.at"),
        ({"dealy": 1}, "dealy"),
        ({"connection": "sqlite://"}, "connection"),
    ],
)
def test_a_bad_job_option_names_its_field_and_stores_nothing(app, options, field):
    with pytest.raises(InvalidArgumentError) as caught:
        echo_task(app).using(**options).enqueue()
    assert (caught.value.field, app.jobs.list()) == (field, [])


def test_a_repeated_key_returns_the_job_and_a_conflicting_one_raises(app):
    keyed = echo_task(app).using(key="k")
    with EventRecorder(app) as recorder:
        job = keyed.enqueue(n=1, text="a")
        run_jobs(app)
        again = keyed.enqueue(text="a", n=1)
    assert (again.id, again.state, len(recorder.named("task.dispatched"))) == (job.id, "completed", 1)
    with pytest.raises(DuplicateJobError, match=f"job {job.id}"):
        keyed.enqueue(n=2, text="a")


@pytest.mark.parametrize("text", ["x" * 2**20, "\ud800"], ids=["large", "surrogate"])
def test_enqueue_many_refuses_a_bad_value_of_a_kind_that_has_passed_before(app, text):
    @app.task
    def greet(name: str): ...

    with pytest.raises(InvalidArgumentError, match="args"):
        greet.enqueue_many({"name": name} for name in ("Ada", "Alan", text))
    assert app.jobs.list() == []


def test_enqueue_many_stores_all_or_nothing(app):
    echo = echo_task(app)
    with pytest.raises(InvalidArgumentError):
        echo.enqueue_many([{"n": 1}, {"n": "two"}])
    assert echo.enqueue_many([]) == app.jobs.list() == []
    jobs = echo.enqueue_many({"n": n} for n in range(3))
    assert jobs == app.jobs.list()[::-1]
    assert [job.result for job in run_jobs(app)] == [0, 1, 2]


def test_a_handler_sees_its_job_attempt_and_tick(app, clock):
    @app.task(every=60, retry_delay=0)
    def report():
        job = current_job()
        assert job.attempt == 2
        return [job.id, job.tick, job.job.state]

    app.tasks.sync()
    clock.advance(61)
    [job] = run_jobs(app)
    assert job.result == [job.id, "2030-01-01T00:01:00Z", "running"]


def test_a_job_commits_or_rolls_back_with_the_callers_transaction(database_url):
    engine = engine_for(database_url)
    app = Scheduler(engine)
    echo, recorder = echo_task(app), EventRecorder(app)
    with engine.connect() as connection:
        connection.exec_driver_sql("CREATE TABLE orders (id INTEGER)")
        connection.commit()
        connection.exec_driver_sql("INSERT INTO orders VALUES (1)")
        echo.using(connection=connection, key="k").enqueue(1)
        connection.rollback()
    with Session(engine) as session:
        session.execute(sqlalchemy.text("INSERT INTO orders VALUES (2)"))
        job = echo.using(connection=session, key="k").enqueue(2)
        assert echo.using(connection=session, key="k").enqueue(2).id == job.id
        assert recorder.names == []
        session.commit()
    assert [event.job_id for event in wait_until(lambda: recorder.named("task.dispatched"))] == [job.id]
    assert [job.result for job in run_jobs(app)] == [2]
    app.close()
    engine.dispose()


@pytest.mark.parametrize(
    ("database", "driver"), [("sqlite", "aiosqlite"), ("postgres", "asyncpg"), ("postgres", "psycopg")]
)
def test_async_code_enqueues_with_or_without_its_own_session(request, database, driver):
    url = request.getfixturevalue(f"{database}_url")
    app = Scheduler(url)
    echo = echo_task(app)

    async def main():
        engine = create_async_engine(url.replace("://", f"+{driver}://"))
        await echo.aenqueue(1)
        await app.aenqueue("echo", {"n": 2})
        async with AsyncSession(engine) as session:
            await echo.using(connection=session).aenqueue(99)
            await session.rollback()
            await echo.using(connection=session, key="k").aenqueue(3)
            await echo.using(connection=session).aenqueue_many([{"n": 4}])
            with pytest.raises(InvalidArgumentError, match="aenqueue"):
                echo.using(connection=session).enqueue(98)
            await session.commit()
        await engine.dispose()

    asyncio.run(main())
    assert [job.result for job in run_jobs(app)] == [1, 2, 3, 4]
    app.close()


def test_a_connection_to_another_database_is_refused(database_url, tmp_path):
    app, engine = Scheduler(database_url), engine_for(f"sqlite:///{tmp_path / 'other.db'}")
    with engine.connect() as connection, pytest.raises(InvalidArgumentError, match="not to the scheduler's database"):
        echo_task(app).using(connection=connection).enqueue()
    app.close()
    engine.dispose()


def test_a_program_without_the_handler_enqueues_with_the_tasks_options_and_retires_nothing(app, sqlite_url):
    app.task(name="mail", queue="slow", priority=4)(lambda: None)
    app.tasks.sync()
    producer = Scheduler(sqlite_url)
    job = producer.enqueue("mail")
    assert (job.queue, job.priority, [task.name for task in producer.tasks.list()]) == ("slow", 4, ["mail"])
    producer.close()


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_processes_share_no_connection(database_url):
    app = Scheduler(database_url)
    echo = echo_task(app)
    echo.enqueue()
    children = []
    for _ in range(3):
        if (pid := os.fork()) == 0:
            try:
                os._exit(0 if all(app.jobs.get(echo.enqueue(n).id).args == {"n": n} for n in range(20)) else 1)
            finally:
                os._exit(2)
        children.append(pid)
    echo.enqueue()
    assert [os.waitpid(pid, 0)[1] for pid in children] == [0, 0, 0]
    assert len(app.jobs.list()) == 62
    app.close()


def test_job_operations_say_why_they_are_refused(app):
    job = echo_task(app).enqueue()
    with pytest.raises(ConflictError, match="is pending"):
        app.jobs.retry(job.id)
    with pytest.raises(TimeoutError, match="still pending"):
        app.jobs.wait(job.id, timeout=0)
    run_jobs(app)
    for operation in (app.jobs.cancel, app.jobs.reschedule):
        with pytest.raises(ConflictError, match="is completed"):
            operation(job.id)
    with pytest.raises(UnknownJobError):
        app.jobs.get(2**70)


def test_retrying_an_exhausted_job_gives_one_more_attempt(app):
    @app.task(retry_delay=0)
    def broken():
        raise ValueError

    job = broken.enqueue()
    run_jobs(app)
    app.jobs.retry(job.id)
    assert [(job.state, job.attempts) for job in run_jobs(app)] == [("failed", 4)]


def test_a_key_is_repeated_by_an_equal_set_in_another_order(app):
    @app.task
    def tag(names: set[str]): ...

    first, again = (app.enqueue("tag", {"names": names}, key="k") for names in (["a", "b"], ["b", "a"]))
    assert first.id == again.id


def test_enqueueing_by_name_inside_the_first_transaction_of_a_new_file(app, sqlite_url):
    engine = engine_for(sqlite_url)
    with engine.begin() as connection:
        connection.exec_driver_sql("CREATE TABLE orders (id INTEGER)")
        connection.exec_driver_sql("INSERT INTO orders VALUES (1)")
        job = app.enqueue("elsewhere", connection=connection)
    engine.dispose()
    assert app.jobs.get(job.id).state == "pending"


@pytest.mark.parametrize("step", [1, 2], ids=["ids in a row", "ids with gaps"])
def test_a_large_batch_returns_the_jobs_that_were_stored(postgres_url, step):
    app = Scheduler(postgres_url)

    @app.task
    def echo(n: int): ...

    app.repository.db.write(lambda tx: tx(sqlalchemy.text(f"ALTER SEQUENCE tickwatch_jobs_id_seq INCREMENT {step}")))
    jobs = echo.using(metadata={"from": "import"}).enqueue_many({"n": n} for n in range(2_000))
    assert jobs == app.jobs.list(limit=10_000)[::-1]
    assert [job.args["n"] for job in jobs] == list(range(2_000))
    app.close()


def test_thousands_of_enqueues_in_one_transaction_are_announced_by_one_thread(database_url):
    app, engine = Scheduler(database_url), engine_for(database_url)
    echo, recorder = echo_task(app), EventRecorder(app)
    app.tasks.sync()
    with engine.connect() as connection:
        ids = [echo.using(connection=connection).enqueue(n).id for n in range(1_000)]
        before = threading.active_count()
        connection.commit()
        assert threading.active_count() <= before + 1
    wait_until(lambda: len(recorder.events) >= len(ids))
    assert sorted(event.job_id for event in recorder.named("task.dispatched")) == ids
    app.close()
    engine.dispose()


def test_a_name_made_of_digits_is_never_taken_for_a_tasks_id(app):
    echo_task(app)
    digits = str(app.tasks.get("echo").id)
    job = app.enqueue(digits)
    assert (job.task, run_jobs(app)) == (digits, [])
    app.jobs.cancel(job.id)
    with EventRecorder(app) as recorder:
        app.jobs.retry(job.id)
    assert [(event.task_id, event.handler) for event in recorder.events] == [(None, digits)]
