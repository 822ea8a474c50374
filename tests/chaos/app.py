"""The app under chaos. Every run writes to a journal when it starts and when it ends."""

import asyncio
import os
import time
from contextlib import contextmanager
from functools import cache

from tickwatch import Scheduler, current_job, flow

app = Scheduler(defaults={"max_attempts": 50, "retry_delay": 0, "timeout": 300})


@cache
def _journal():
    return os.open(os.environ["CHAOS_JOURNAL"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)


@contextmanager
def journalled(about="-"):
    job = current_job()
    who = f"{job.task} {job.id} {job.attempt} {os.environ['CHAOS_NODE']} {os.getpid()} {about}"
    os.write(_journal(), f"start {who} {time.time()}\n".encode())
    yield job.attempt
    os.write(_journal(), f"end {who} {time.time()}\n".encode())


@app.task
def quick():
    with journalled() as attempt:
        return attempt


@app.task
async def awaited():
    with journalled() as attempt:
        await asyncio.sleep(0.01)
        return attempt


@app.task
async def slow():
    # A repeat is slower still, so that a frozen worker tends to thaw while its successor is running.
    with journalled() as attempt:
        await asyncio.sleep(2 if attempt == 1 else 8)
        return attempt


@app.task(max_attempts=1)
def only_once():
    with journalled() as attempt:
        time.sleep(0.01)
        return attempt


@app.task(concurrency_key="tenant:{tenant}")
def keyed(tenant: int):
    with journalled(tenant) as attempt:
        time.sleep(0.005)
        return attempt


@app.task(concurrency_key="tenant:{tenant}")
async def keyed_too(tenant: int):
    with journalled(tenant) as attempt:
        await asyncio.sleep(0.02)
        return attempt


@app.task(unique="doc:{doc}", debounce=0.2)
async def debounced(doc: int, version: int):
    with journalled(f"{doc}/{version}") as attempt:
        await asyncio.sleep(0.05)
        return attempt


@app.task
async def part(n: int) -> int:
    with journalled() as attempt:
        await asyncio.sleep(0.03 * n)
        return attempt


def prepare():
    with journalled("step"):
        pass


@app.task
def workflow():
    with journalled() as attempt:
        pass
    flow.step("prepare", prepare)
    part.map({"n": n} for n in range(5))
    return attempt


async def scheduled():
    with journalled() as attempt:
        await asyncio.sleep(1.3 if current_job().id % 20 == 0 else 0.05)
        return attempt


for number in range(int(os.environ.get("CHAOS_SCHEDULES", 0))):
    app.task(name=f"scheduled{number}", cron="* * * * * *")(scheduled)

if broken := os.environ.get("CHAOS_BREAK"):
    from tests.chaos import sabotage

    getattr(sabotage, broken)()
