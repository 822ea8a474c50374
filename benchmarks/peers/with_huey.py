"""Huey on SQLite, with commits synced as Tickwatch's are."""

from huey import SqliteHuey

from benchmarks.peers import URL
from benchmarks.stamps import stamp

huey = SqliteHuey(filename=URL.removeprefix("sqlite:///"), fsync=True, results=False)
noop = huey.task(name="noop")(stamp)


def load(count: str) -> None:
    for n in range(int(count)):
        noop(n)


def work(workers: str, kind: str) -> None:
    huey.create_consumer(workers=int(workers), worker_type=kind, periodic=False).run()
