"""A fresh database and stamp file for one measurement, and the processes that use them."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks import app as ours
from benchmarks import stamps
from tests.support.nodes import Node

ROOT = Path(__file__).parent.parent
RUNS = int(os.environ.get("BENCH_RUNS", 3))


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
        with ExitStack() as stack:
            nodes = [Node(self.folder, "-A", "benchmarks.app", "serve", env=settings) for _ in range(count)]
            yield [stack.enter_context(node) for node in nodes]

    def drain(self, jobs: int, nodes: int = 1, **env: str) -> float:
        """Return the rate at which the stored jobs run."""
        with self.serving(nodes, **env):
            stamps.wait_for(self.stamps, jobs)
        return stamps.rate(stamps.read(self.stamps, jobs))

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
                    worker.wait(10)
                except subprocess.TimeoutExpired:
                    worker.kill()
                    worker.wait()


def _peer_command(peer: str, args: tuple) -> list[str]:
    return [sys.executable, "-m", "benchmarks.peers", peer, *map(str, args)]


@contextmanager
def arena(server=None):
    """Use a new database on this server, or with none a new SQLite file. `benchmarks.app` is pointed at it."""
    with tempfile.TemporaryDirectory() as folder:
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


def medians(*measures) -> list[float]:
    """Take the measures in turn, several times over, and return the median of each."""
    rounds = [[measure() for measure in measures] for _ in range(RUNS)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]
