"""Workflows on real workers."""

import pytest

from tickwatch import Worker

TASKS = """
import asyncio, os, signal
from tickwatch import current_job, flow

@app.task
def square(n: int) -> int: return n * n

@app.task
async def negate(n: int) -> int: return -n

@app.task
def plain(count: int) -> int:
    print("run")
    first = flow.step("first", lambda: mark("step") or 1)
    squares = square.map({"n": n} for n in range(count))
    return first + sum(squares) + negate.call(5)

async def later(n: int) -> int:
    mark("step")
    return n

@app.task
async def awaited(count: int) -> int:
    ones = await asyncio.gather(*(flow.astep("one", later, 1) for _ in range(3)))
    threaded = await asyncio.to_thread(flow.step, "threaded", int, "4")
    return sum(ones) + threaded + sum(await flow.agather(plain.bind(count), negate.bind(7)))

@app.task(retry_delay=0)
def killed():
    flow.step("before", mark, "before")
    if current_job().attempt == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    flow.step("after", mark, "after")

@app.task
def chain(n: int):
    return n and achain.enqueue(n - 1).id

@app.task
async def achain(n: int):
    return (await chain.aenqueue(n)).id
"""


def test_workflows_nest_and_finish_on_a_worker_with_one_slot(define, database_url):
    tasks = define(TASKS, database_url)
    jobs = [tasks.awaited.enqueue(count) for count in (3, 3, 1200)]
    Worker(tasks.app, concurrency=1, async_concurrency=1).execute()
    totals = [sum(n * n for n in range(count)) - 4 for count in (3, 3, 1200)]
    assert [tasks.app.jobs.get(job.id).result for job in jobs] == totals
    assert len(tasks.marks("step")) == 12
    inner = tasks.app.jobs.list(parent=jobs[0].id)[0]
    assert (inner.attempts, tasks.app.jobs.log(inner.id)) == (1, "run\n" * 3)


def test_a_killed_process_repeats_no_saved_step(define):
    tasks = define(TASKS)
    job = tasks.killed.enqueue()
    Worker(tasks.app).execute()
    assert (tasks.app.jobs.get(job.id).state, len(tasks.marks("before")), len(tasks.marks("after"))) == (
        "completed",
        1,
        1,
    )


def test_running_one_task_runs_its_children_and_no_other_job(define):
    tasks = define(TASKS + "@app.task\ndef whole(): return plain.call(3)")
    other = tasks.square.enqueue(2)
    Worker(tasks.app).execute(tasks=["whole"])
    assert [job.result for job in tasks.app.jobs.list(task="whole")] == [1]
    assert tasks.app.jobs.get(other.id).state == "pending"


@pytest.mark.parametrize("url", ["sqlite_url", "postgres_url"])
def test_a_handler_gets_the_id_of_the_job_that_its_worker_stored_for_it(define, request, url):
    tasks = define(TASKS, request.getfixturevalue(url))
    ids = [tasks.chain.enqueue(3).id]
    Worker(tasks.app).execute()
    while following := tasks.app.jobs.get(ids[-1]).result:
        ids.append(following)
    assert len(set(ids)) == len(tasks.app.jobs.list()) == 7
