"""The app that the API's tests serve."""

import time
from datetime import date
from decimal import Decimal
from pathlib import Path

from tickwatch import Scheduler

ODD_NAME = "reports/50% off?#é/run"


def receipt(order_id: int, note: str = ""):
    print(f"sending {order_id}")
    return order_id


def exact(count: int, price: Decimal, day: date):
    return [str(count), str(price), day.isoformat()]


def anything(**given):
    return given


def broken():
    raise ValueError("out of paper")


def nightly():
    """Close the books."""


def chatty(gate: str):
    print("first", flush=True)
    while not Path(gate).exists():
        time.sleep(0.01)
    print("second")


def make_app(database=None):
    app = Scheduler(database)
    for function in (receipt, exact, anything, chatty):
        app.task(function)
    app.task(max_attempts=1)(broken)
    app.task(cron="0 3 * * *", group="books")(nightly)
    app.task(name=ODD_NAME)(nightly)
    return app


# What a worker's child processes find when they import this module.
app = make_app()
