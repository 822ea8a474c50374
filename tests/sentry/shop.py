"""An app that fails in every way. It runs as a script, which enqueues the jobs named in JOBS and works them off."""

import asyncio
import ctypes
import json
import os
import sys
import time

import sentry_sdk
import sqlalchemy
from sentry_sdk.integrations.sqlalchemy import SqlalchemyIntegration

from tickwatch import Fail, Retry, Scheduler, Snooze, Worker, current_job, flow
from tickwatch.runtime.log_setup import configure_logging

app = Scheduler("sqlite:///shop.db", defaults={"max_attempts": 1, "retry_delay": 0})


def set_up_sentry():
    sentry_sdk.init(
        os.environ["DSN"],
        auto_enabling_integrations=False,
        integrations=[SqlalchemyIntegration()],
        **json.loads(os.environ["OPTIONS"]),
    )
    sentry_sdk.set_tag("region", "eu")


if os.environ["WHERE"] == "import":
    set_up_sentry()
elif os.environ["WHERE"] == "child":
    app.on_child_start(set_up_sentry)


def ask_bank(number):
    raise ConnectionError("The bank is down.")


@app.task(max_attempts=2)
def charge(card: str, password: str = ""):
    sentry_sdk.set_user({"id": "ann"})
    sentry_sdk.set_tag("plan", "gold")
    sentry_sdk.add_breadcrumb(message="Asking the bank")
    ask_bank(card)


@app.task
def query_and_raise(card: str):
    with sqlalchemy.create_engine("sqlite://").connect() as connection:
        connection.execute(sqlalchemy.text("SELECT :card"), {"card": card})
    raise KeyError


@app.task
def park():
    flow.sleep(0.01)


@app.task
async def apark():
    await flow.asleep(0.01)


@app.task
def refuse():
    raise Fail("No such order.")


@app.task(max_attempts=2)
def steer(how: str):
    if how == "snooze" and not os.path.exists("snoozed"):
        open("snoozed", "w").close()
        raise Snooze(after=0)
    if how == "always" or (how == "once" and current_job().attempt == 1):
        raise Retry(how, after=0)


@app.task
def log_and_raise(card: str):
    try:
        ask_bank(card)
    except ConnectionError as error:
        sentry_sdk.capture_exception(error)
        raise


arrived = []


@app.task
async def side_by_side(user: str):
    sentry_sdk.set_user({"id": user})
    sentry_sdk.add_breadcrumb(message=f"Serving {user}")
    arrived.append(user)
    while len(arrived) < 3:
        await asyncio.sleep(0.01)
    raise LookupError(user)


@app.task(timeout=1)
def hang(card: str):
    sentry_sdk.capture_message("About to hang")
    time.sleep(60)


@app.task(timeout=1)
async def ahang():
    await asyncio.sleep(60)


@app.task(soft_timeout=0.05)
async def soft():
    await asyncio.sleep(60)


@app.task
def crash(card: str):
    ctypes.string_at(0)


@app.task
def leave():
    sys.exit(3)


@app.task
async def await_cancelled():
    (future := asyncio.Future()).cancel()
    await future


@app.task
def cancel_itself():
    app.jobs.cancel(current_job().id)
    time.sleep(60)


if __name__ == "__main__":
    configure_logging()
    if os.environ["WHERE"] == "main":
        set_up_sentry()
    for task, args in json.loads(os.environ["JOBS"]):
        app.enqueue(task, args)
    Worker(app, concurrency=1).execute()
    print(json.dumps({"sdk": sentry_sdk.VERSION, "runs": [[job.task, job.state] for job in app.jobs.list()]}))
