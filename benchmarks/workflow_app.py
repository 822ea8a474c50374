"""The Tickwatch tasks for races of chains, fan-outs and keys. They are on the same app as the others."""

from benchmarks.app import app, plain
from benchmarks.shapes import STEPS
from benchmarks.stamps import stamp
from tickwatch import flow


@app.task
def enqueueing_chain(n: int) -> None:
    stamp(n)
    if (n + 1) % STEPS:
        enqueueing_chain.enqueue(n + 1)


@app.task
def calling_chain(n: int) -> None:
    for each in range(n, n + STEPS):
        plain.call(each)


@app.task
def stepping_chain(n: int) -> None:
    for each in range(n, n + STEPS):
        flow.step(f"step{each - n}", stamp, each)


async def async_stamp(n: int) -> None:
    stamp(n)


@app.task
async def async_stepping_chain(n: int) -> None:
    for each in range(n, n + STEPS):
        await flow.astep(f"step{each - n}", async_stamp, each)


@app.task
def parent(count: int) -> None:
    flow.step("start", stamp, 0)
    plain.map({"n": n} for n in range(1, count - 1))
    plain.call(count - 1)


@app.task(concurrency_key="{key}")
def one_per_key(n: int, key: int) -> None:
    stamp(n)


@app.task
async def async_enqueueing_chain(n: int) -> None:
    stamp(n)
    if (n + 1) % STEPS:
        await async_enqueueing_chain.aenqueue(n + 1)
