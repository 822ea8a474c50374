"""Absurd on PostgreSQL: a chain's steps run in one task, and each commits a checkpoint."""

from functools import partial

import psycopg
from absurd_sdk import Absurd

from benchmarks.peers import URL, chains
from benchmarks.shapes import STEPS
from benchmarks.stamps import stamp

app = Absurd(URL, queue_name="bench")


@app.register_task(name="chain")
def chain(first: int, context) -> None:
    for n in range(first, first + STEPS):
        context.step(f"step{n - first}", partial(stamp, n))


def load_chains(count: str) -> None:
    from absurdctl import BUNDLED_SCHEMA_SQL

    with psycopg.connect(URL) as connection:
        connection.execute(BUNDLED_SCHEMA_SQL)
    app.create_queue()
    for steps in chains(count):
        app.spawn("chain", steps[0])


def work() -> None:
    app.start_worker(concurrency=1, batch_size=20, poll_interval=0.01)
