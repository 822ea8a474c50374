"""`run_jobs` and `arun_jobs`, called from async tests."""

import asyncio
from contextvars import ContextVar

import pytest
from sqlalchemy import text
from sqlalchemy.ext.asyncio import create_async_engine

from tickwatch import Retry, current_job
from tickwatch.testing import arun_jobs, run_jobs

tenant = ContextVar("tenant", default=None)


def test_async_jobs_use_the_tests_own_loop_and_engine(app, postgres_url):
    engine = create_async_engine(postgres_url.replace("postgresql://", "postgresql+asyncpg://"), pool_size=1)

    @app.task(retry_delay=0)
    async def backend():
        if current_job().attempt == 1:
            raise Retry
        async with engine.connect() as connection:
            return await connection.scalar(text("SELECT pg_backend_pid()"))

    async def test():
        async with engine.connect() as connection:
            own = await connection.scalar(text("SELECT pg_backend_pid()"))
        await backend.aenqueue()
        assert [(job.result, job.attempts) for job in await arun_jobs(app)] == [(own, 2)]
        await engine.dispose()

    asyncio.run(test())


def test_hooks_and_async_middleware_follow_each_tests_loop_around_both_kinds_of_job(app):
    seen = []

    def note(what):
        seen.append((what, asyncio.get_running_loop()))

    @app.on_child_start
    async def start():
        tenant.set("shared")
        note("start")

    @app.on_child_stop
    async def stop():
        note("stop")

    @app.middleware
    async def around(job):
        yield
        note(job.task)

    @app.task
    def plain():
        before = tenant.get()
        tenant.set("plain")
        return asyncio.run(asyncio.sleep(0, before))

    @app.task
    async def waits():
        return tenant.get()

    async def test():
        seen.clear()
        plain.enqueue()
        waits.enqueue()
        assert [job.result for job in await arun_jobs(app)] == ["shared", "shared"]
        assert tenant.get() is None
        assert seen == [(what, asyncio.get_running_loop()) for what in ("start", "plain", "waits", "stop")]

    for _ in range(2):
        # Debug mode refuses calls to the loop from another thread.
        asyncio.run(test(), debug=True)


def test_run_jobs_runs_async_jobs_inside_an_async_test(app):
    @app.task
    async def double(number: int):
        return await asyncio.sleep(0.001, 2 * number)

    async def test():
        double.enqueue(2)
        return run_jobs(app)

    assert [job.result for job in asyncio.run(test())] == [4]


@pytest.mark.parametrize("kind", ["plain", "waits"])
def test_pytest_fail_in_a_job_ends_the_async_test(app, kind):
    @app.task
    def plain():
        pytest.fail("Not this one.")

    @app.task
    async def waits():
        plain()

    app.enqueue(kind)
    with pytest.raises(pytest.fail.Exception, match="Not this one"):
        asyncio.run(arun_jobs(app))
