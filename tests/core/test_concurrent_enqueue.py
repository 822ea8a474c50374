import asyncio
import threading
from contextlib import closing, contextmanager
from contextvars import ContextVar

import pytest

from tests.support.schemas import engine_for
from tickwatch import DuplicateJobError, InvalidArgumentError, Scheduler


@contextmanager
def mailing(url):
    with closing(Scheduler(url)) as app:

        @app.task
        def mail(n: int) -> None: ...

        app.tasks.sync()
        yield app, mail


def test_concurrent_calls_share_commits_and_each_gets_its_own_job(database_url):
    async def send(app, mail):
        calls = [mail.aenqueue(n) if n % 2 else app.aenqueue("mail", {"n": n}) for n in range(300)]
        return await asyncio.gather(*calls)

    with mailing(database_url) as (app, mail):
        jobs = asyncio.run(send(app, mail))
        assert [app.jobs.get(job.id).args["n"] for job in jobs] == list(range(300))
        assert len({job.enqueued_at for job in jobs}) < 10


def test_an_error_and_a_context_belong_to_one_call(tmp_path):
    caller = ContextVar("caller")

    @contextmanager
    def hook(job):
        if caller.get() == 3:
            raise LookupError("refused by the hook")
        yield str(caller.get())

    async def call(n, make):
        caller.set(n)
        return await make()

    async def send(app, mail):
        makers = [
            lambda: mail.aenqueue(0),
            lambda: app.aenqueue("mail", {"n": "one"}),
            lambda: mail.using(key="taken").aenqueue(2),
            lambda: mail.aenqueue(3),
            lambda: mail.aenqueue(4),
        ]
        return await asyncio.gather(*(call(n, make) for n, make in enumerate(makers)), return_exceptions=True)

    with mailing(f"sqlite:///{tmp_path}/jobs.db") as (app, mail):
        mail.using(key="taken").enqueue(9)
        app.hooks.around_enqueue.append(hook)
        first, *errors, last = asyncio.run(send(app, mail))
        assert [type(error) for error in errors] == [InvalidArgumentError, DuplicateJobError, LookupError]
        assert (first.trace, last.trace, len(app.jobs.list())) == ("0", "4", 3)


def test_cancelling_a_call_leaves_the_others_and_stores_nothing_if_its_group_has_not_begun(tmp_path):
    storing, go = threading.Event(), threading.Event()

    @contextmanager
    def hook(job):
        if job.args == '{"n":1}':
            storing.set()
            go.wait(30)
        yield

    async def send(mail):
        calls = [asyncio.create_task(mail.aenqueue(n)) for n in range(3)]
        await asyncio.to_thread(storing.wait, 30)
        calls += [asyncio.create_task(mail.aenqueue(n)) for n in (3, 4)]
        await asyncio.sleep(0)
        calls[1].cancel(), calls[3].cancel()
        go.set()
        return [(await calls[n]).args["n"] for n in (0, 2, 4)]

    with mailing(f"sqlite:///{tmp_path}/jobs.db") as (app, mail):
        app.hooks.around_enqueue.append(hook)
        assert asyncio.run(send(mail)) == [0, 2, 4]
        assert sorted(job.args["n"] for job in app.jobs.list()) == [0, 1, 2, 4]


@pytest.mark.parametrize("database", ["postgres", "mariadb"])
def test_a_key_that_an_open_transaction_holds_delays_only_its_own_call(request, database):
    async def send(mail, connection):
        first = mail.using(key="held", connection=connection).enqueue(1)
        repeats = [asyncio.create_task(mail.using(key="held").aenqueue(1)) for _ in range(2)]
        await asyncio.gather(*(mail.aenqueue(n) for n in range(5)))
        assert not any(repeat.done() for repeat in repeats)
        connection.commit()
        assert [(await repeat).id for repeat in repeats] == [first.id] * 2

    url = request.getfixturevalue(f"{database}_url")
    with mailing(url) as (_, mail), engine_for(url) as engine, engine.connect() as connection:
        asyncio.run(send(mail, connection))
