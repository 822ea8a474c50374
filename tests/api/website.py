"""A FastAPI site with a worker in each of its processes."""

import asyncio
import os
from contextlib import asynccontextmanager

from fastapi import FastAPI

from tickwatch import Scheduler, Worker, current_job
from tickwatch_service import create_app

scheduler = Scheduler()


@scheduler.task(every=0.5, without_overlapping=False, misfire="all")
async def tick():
    with open(os.environ["TICKS_FILE"], "a") as ticks:
        ticks.write(f"{current_job().tick.timestamp()}\n")


@asynccontextmanager
async def lifespan(_):
    worker = Worker(scheduler)
    worker.start()
    yield
    await asyncio.to_thread(worker.stop)


site = FastAPI(lifespan=lifespan)
site.mount("/ops/scheduler", create_app(scheduler))
