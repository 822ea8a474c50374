"""Middleware, the hooks of a child, and what jobs do and do not share."""

import pytest

from tests.support.apps import statuses
from tickwatch import ConfigurationError, Snooze, Worker
from tickwatch.testing import run_jobs


def test_both_kinds_of_middleware_go_around_both_kinds_of_handler(define, drain):
    m = define("""
        import contextvars
        user = contextvars.ContextVar("user")

        @app.middleware
        def outer(job):
            mark(job.id, "outer")
            try:
                yield
            finally:
                mark(job.id, "/outer")

        @app.middleware
        async def inner(job):
            token, task = user.set(f"user{job.id}"), asyncio.current_task()
            await asyncio.sleep(0)
            try:
                yield
            except KeyError as error:
                mark(job.id, "saw", error.args[0])
                raise Snooze(after=60)
            finally:
                user.reset(token)
                mark(job.id, "/inner", asyncio.current_task() is task)

        def work(fail):
            mark(current_job().id, user.get())
            return {}["key"] if fail else "done"

        @app.task
        def plain(fail: bool):
            asyncio.run(asyncio.sleep(0))
            return work(fail)

        @app.task
        async def awaited(fail: bool): return work(fail)
    """)
    jobs = [task.enqueue(fail) for task in (m.plain, m.awaited) for fail in (False, True)]
    drain(m.app)
    for job in jobs:
        saw = ["saw key"] * job.args["fail"]
        steps = [" ".join(words[1:]) for words in m.marks(str(job.id))]
        assert steps == ["outer", f"user{job.id}", *saw, "/inner True", "/outer"]
        assert statuses(m.app, job) == ["snoozed" if saw else "success"]


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_middleware_can_keep_a_job_from_running_but_cannot_make_it_look_done(define, kind):
    m = define(f"""
        @app.middleware
        {kind} odd(job):
            if job.key == "held":
                raise Snooze(after=60)
            if job.key == "skipped":
                return
            try:
                yield
            except KeyError:
                return
            yield

        @app.task
        def work():
            mark(current_job().key)
            if current_job().key == "swallowed":
                raise KeyError("lost")
    """)
    for key in ("held", "skipped", "swallowed", "twice"):
        m.work.using(key=key).enqueue()
    held, skipped, swallowed, twice = run_jobs(m.app)
    assert (m.marks(), statuses(m.app, held), swallowed.error.type) == (
        [["swallowed"], ["twice"]],
        ["snoozed"],
        "KeyError",
    )
    assert "odd did not yield" in skipped.error.message
    assert "odd yielded twice" in twice.error.message


def test_middleware_sees_a_timeout_and_tidies_up(define):
    m = define("""
        @app.middleware
        async def tidy(job):
            try:
                yield
            finally:
                await asyncio.sleep(0)
                mark("tidied", job.task)

        @app.task(timeout=0.2)
        def plain(): time.sleep(30)

        @app.task(timeout=0.2)
        def handing_on(): return asyncio.sleep(30)

        @app.task(timeout=0.2)
        async def awaited(): await asyncio.sleep(30)
    """)
    jobs = Worker(m.app, concurrency=2).execute(["plain", "handing_on", "awaited"])
    assert [statuses(m.app, job) for job in jobs] == [["timeout"]] * 3
    assert sorted(task for _, task in m.marks()) == ["awaited", "handing_on", "plain"]


def test_functions_of_the_wrong_shape_are_refused(app):
    def no_job():
        yield

    for add, function in [(app.middleware, print), (app.middleware, no_job), (app.on_child_start, no_job)]:
        with pytest.raises(ConfigurationError):
            add(function)


def test_no_job_runs_without_middleware_that_only_the_worker_has(define):
    m = define("""
        @app.task
        def work(): mark("ran")
    """)

    def late(job):
        raise Snooze(after=60)
        yield

    m.app.middleware(late)
    job = m.work.enqueue()
    with pytest.raises(ConfigurationError, match=r"did not add the middleware or hook .*late"):
        Worker(m.app).execute()
    assert (m.marks(), m.app.jobs.get(job.id).attempts) == ([], 0)


def test_jobs_share_one_loop_and_what_the_process_set_up_but_nothing_that_a_job_set(define, drain):
    m = define("""
        import contextvars, decimal
        imported, opened, customer = (contextvars.ContextVar(name, default="-") for name in "abc")
        imported.set("imported")

        @app.on_child_start
        async def open_client():
            global loop
            loop = asyncio.get_running_loop()
            opened.set("opened")
            decimal.setcontext(decimal.Context(prec=9))
            mark("start", os.getpid())

        @app.on_child_stop
        async def close_client(): mark("stop", os.getpid(), asyncio.get_running_loop() is loop, opened.get())

        @app.on_child_stop
        def broken(): raise OSError

        @app.task
        async def awaited():
            same = asyncio.get_running_loop() is loop
            mark("job", same, imported.get(), opened.get(), customer.get(), decimal.getcontext().prec)
            customer.set("ada")
            decimal.getcontext().prec = 2

        @app.task
        def plain():
            mark("job", True, imported.get(), opened.get(), customer.get(), decimal.getcontext().prec)
            customer.set("bob")

        @app.task
        def handing_on(): return awaited()
    """)
    for _ in range(2):
        for task in (m.awaited, m.plain, m.handing_on):
            task.enqueue_many([{}] * 3)
        drain(m.app)
    m.app.close()
    assert m.marks("job") == [["job", "True", "imported", "opened", "-", "9"]] * 18
    assert sorted(m.marks("stop")) == sorted(["stop", pid, "True", "opened"] for _, pid in m.marks("start")) != []
    assert (m.customer.get(), m.opened.get()) == ("-", "-")


def test_a_child_that_cannot_be_set_up_says_why_and_uses_no_attempt(define):
    m = define("""
        @app.on_child_start
        def connect(): raise ConnectionError("no warehouse")

        @app.task
        def work(): pass
    """)
    job = m.work.enqueue()
    with pytest.raises(ConfigurationError, match="no warehouse"):
        Worker(m.app).execute()
    assert m.app.jobs.get(job.id).attempts == 0


def test_code_that_a_call_only_prepares_is_run_or_fails_the_job(define, drain):
    m = define("""
        def rows(): yield mark("ran")
        async def async_rows(): yield mark("ran")

        @app.task
        def plain(): return rows()

        @app.task
        async def awaited(): return async_rows()

        @app.task
        async def nested(): return asyncio.sleep(0, "ran")

        @app.task
        def exhausted(): next(iter([]))
    """)
    ids = [task.enqueue().id for task in (m.plain, m.awaited, m.nested, m.exhausted)]
    drain(m.app)
    plain, awaited, nested, exhausted = map(m.app.jobs.get, ids)
    assert all("returned a generator" in job.error.message for job in (plain, awaited))
    assert (nested.result, exhausted.error.type) == ("ran", "StopIteration")
