"""A fresh database and stamp file for one measurement, and the processes that use them."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psycopg

from benchmarks import app as ours
from benchmarks import stamps
from benchmarks.report import Median
from benchmarks.shapes import any_order
from tests.support.nodes import Node
from tests.support.servers import Redis

ROOT = Path(__file__).parent.parent
RUNS = int(os.environ.get("BENCH_RUNS", 3))
# Seconds after the last job in which a second run of any job would show.
REPEATS_SHOW = 0.2


class Arena:
    def __init__(self, folder: Path, url: str) -> None:
        self.folder = folder
        self.url = url
        self.stamps = folder / "stamps"
        self.env = {"BENCH_STAMPS": str(self.stamps), "BENCH_URL": url, "PYTHONPATH": str(ROOT)}

    @contextmanager
    def serving(self, count: int = 1, **env: str):
        """Run `tickwatch serve` on default settings."""
        settings = self.env | {"TICKWATCH_DATABASE_URL": self.url} | env
        module = env.get("BENCH_APP", ours.__name__)
        with ExitStack() as stack:
            nodes = [Node(self.folder, "-A", module, "serve", env=settings) for _ in range(count)]
            yield [stack.enter_context(node) for node in nodes]

    def drain(self, jobs: int, nodes: int = 1, check=any_order, **env: str) -> float:
        """Return the rate at which the stored jobs run."""
        self.analyse()
        with self.serving(nodes, **env):
            return self.rate(jobs, check)

    def rate(self, count: int, check=any_order) -> float:
        """Wait for this many stamps, check their order, and return their rate."""
        stamps.wait_for(self.stamps, count)
        time.sleep(REPEATS_SHOW)
        check(times := stamps.read(self.stamps, count))
        return stamps.rate(times)

    def analyse(self) -> None:
        """Give PostgreSQL the statistics that autovacuum would soon gather. Every contender gets this."""
        if self.url.startswith("postgresql"):
            with psycopg.connect(self.url, autocommit=True) as connection:
                connection.execute("ANALYZE")

    def call_peer(self, peer: str, *args: object) -> str:
        command = _peer_command(peer, args)
        return subprocess.run(command, env=os.environ | self.env, check=True, stdout=subprocess.PIPE, text=True).stdout

    @contextmanager
    def peer_workers(self, peer: str, count: int, *args: object):
        command = _peer_command(peer, ("work", *args))
        workers = [
            subprocess.Popen(command, env=os.environ | self.env, stdout=subprocess.DEVNULL) for _ in range(count)
        ]
        try:
            yield
        finally:
            for worker in workers:
                worker.terminate()
            for worker in workers:
                try:
                    worker.wait(2)
                except subprocess.TimeoutExpired:
                    worker.kill()
                    worker.wait()


def _peer_command(peer: str, args: tuple) -> list[str]:
    return [sys.executable, "-m", "benchmarks.peers", peer, *map(str, args)]


@contextmanager
def arena(server=None):
    """Use an empty database on this server, or with none a new SQLite file. `benchmarks.app` is pointed at it."""
    with tempfile.TemporaryDirectory() as folder:
        if isinstance(server, Redis):
            server.flush()
            yield Arena(Path(folder), server.url)
            return
        url = server.create_database() if server else f"sqlite:///{folder}/bench.db"
        ours.app.configure(database=url)
        try:
            yield Arena(Path(folder), url)
        finally:
            ours.app.close()
            if server:
                server.drop_database(url)


def timed(work) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def medians(*measures) -> list[Median]:
    """Take the measures in turn, several times over, and return the median of each."""
    rounds = [[measure() for measure in measures] for _ in range(RUNS)]
    return [Median(column) for column in zip(*rounds, strict=True)]
