"""`serve` as its users meet it: over HTTP, on the command line, and in `top`."""

import asyncio
import re
import statistics
import time
from functools import partial
from urllib.parse import urlsplit

import httpx2
import psutil
import uvloop

from benchmarks import app as ours
from benchmarks import stamps
from benchmarks.arena import arena, medians, timed
from benchmarks.report import Figure, databases
from tests.support.nodes import run_cli

CONNECTIONS, POSTS = 32, 12_000
MEGABYTE = 2**20


async def _post_all(node):
    """A bare client, so that most of the processor is left for the server."""
    address, numbers = urlsplit(node.url), iter(range(POSTS))
    head = f"POST /api/jobs HTTP/1.1\r\nHost: {address.netloc}\r\nAuthorization: Bearer {node.token}\r\n"

    async def connection():
        reader, writer = await asyncio.open_connection(address.hostname, address.port)
        for n in numbers:
            body = f'{{"task":"plain","args":{{"n":{n}}}}}'
            writer.write(f"{head}Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
            answer = await reader.readuntil(b"\r\n\r\n")
            assert answer.startswith(b"HTTP/1.1 201"), answer
            await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", answer)[1]))
        writer.close()

    await asyncio.gather(*(connection() for _ in range(CONNECTIONS)))


def http(postgres):
    def posts(server):
        with arena(server) as place, place.serving() as [node]:
            node.wait_ready()
            seconds = timed(lambda: uvloop.run(_post_all(node)))
            stamps.wait_for(place.stamps, POSTS)
            return len(stamps.read(place.stamps, POSTS)) / seconds

    def slowest_probe(server):
        with arena(server) as place:
            ours.plain.enqueue_many({"n": n} for n in range(150_000))
            with place.serving() as [node], httpx2.Client(base_url=node.url) as client:
                node.wait_ready()
                stamps.wait_for(place.stamps, 10_000)
                times = []
                while place.stamps.stat().st_size < 140_000 * stamps.RECORD.size:
                    times += [
                        timed(partial(client.get, f"/health/{probe}")) for probe in ("live", "ready", "scheduler")
                    ]
                    time.sleep(0.1)
                return 1000 * max(times)

    for name, server in databases(postgres):
        yield Figure(
            f"`POST /api/jobs` over 32 connections, jobs running, {name}", *medians(partial(posts, server)), "jobs/s"
        )
        yield Figure(f"Slowest probe during a drain, {name}", *medians(partial(slowest_probe, server)), "ms")


def _family(node):
    parent = psutil.Process(node.pid)
    return [parent, *parent.children(recursive=True)]


def _memory(node):
    """Count each shared page once, where the system can tell."""
    return sum(getattr(use := each.memory_full_info(), "pss", use.rss) for each in _family(node)) / MEGABYTE


def _cpu_seconds(node):
    return sum(sum(each.cpu_times()[:2]) for each in _family(node))


def footprint(postgres):
    for name, server in databases(postgres):
        with arena(server) as place, place.serving() as [node]:
            node.wait_ready()
            time.sleep(6)
            before = _cpu_seconds(node)
            time.sleep(20)
            yield Figure(f"Idle `serve`, share of a core, {name}", 100 * (_cpu_seconds(node) - before) / 20, "%")
            yield Figure(f"Idle `serve` with its children, {name}", _memory(node), "MB")
            for done in range(100_000, 1_000_001, 100_000):
                ours.plain.enqueue_many({"n": n} for n in range(done - 100_000, done))
                stamps.wait_for(place.stamps, done)
                if done in (200_000, 1_000_000):
                    yield Figure(
                        f"The `serve` process after {done:,} jobs, {name}",
                        psutil.Process(node.pid).memory_info().rss / MEGABYTE,
                        "MB",
                    )
    with arena() as place:
        env = place.env | {"TICKWATCH_DATABASE_URL": place.url, "TICKWATCH_APP": "benchmarks.app"}
        for command in ("--help", "list"):
            runs = [timed(lambda: run_cli(place.folder, command, env=env).check_returncode()) for _ in range(7)]  # noqa: B023
            yield Figure(f"`tickwatch {command}`", 1000 * statistics.median(runs), "ms")
