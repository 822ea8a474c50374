"""DBOS on PostgreSQL, exporting nothing: steps that commit a checkpoint each, and a queue partitioned by key."""

import os
import signal

from dbos import DBOS, DBOSClient
from sqlalchemy import create_engine

from benchmarks.peers import URL, chains
from benchmarks.shapes import KEYS, STEPS
from benchmarks.stamps import stamp

step = DBOS.step()(stamp)


@DBOS.workflow(name="keyed")
def keyed(n: int) -> None:
    stamp(n)


@DBOS.workflow(name="chain")
def chain(first: int) -> None:
    for n in range(first, first + STEPS):
        step(n)


def _launch(*queues: str) -> None:
    names = {"name": "bench", "application_version": "1", "executor_id": str(os.getpid())}
    DBOS(config=names | {"system_database_url": URL, "log_level": "ERROR", "enable_otlp": False})
    DBOS.listen_queues(list(queues))
    DBOS.launch()


def _load(workflow: str, jobs: dict[int, dict], **limits: int) -> None:
    _launch()
    DBOS.register_queue("bench", polling_interval_sec=0.01, **limits)
    DBOS.destroy()
    client = DBOSClient(system_database_url=URL, application_name="bench")
    with create_engine(URL).begin() as connection:
        for n, options in jobs.items():
            client.enqueue_in_transaction(connection, {"queue_name": "bench", "workflow_name": workflow, **options}, n)
    client.destroy()


def load_chains(count: str) -> None:
    _load("chain", {steps[0]: {} for steps in chains(count)}, worker_concurrency=10)


def load_keyed(count: str) -> None:
    jobs = {n: {"queue_partition_key": str(n % KEYS)} for n in range(int(count))}
    _load("keyed", jobs, worker_concurrency=100, partition_concurrency=1)


def work() -> None:
    _launch("bench")
    signal.pause()
