"""Work that is not all no-ops of one kind, on SQLite and PostgreSQL."""

import os
import statistics
import threading
import time
from collections import Counter
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from benchmarks import app as ours
from benchmarks import stamps
from benchmarks.arena import arena, medians
from benchmarks.races import our_drain, our_latency
from benchmarks.report import Figure, databases
from tickwatch.repository.records import NewJob


def _drain(server, jobs, load, **env):
    with arena(server) as place:
        load(range(jobs))
        return place.drain(jobs, **env)


def _all_of(task, **args):
    return lambda numbers: task.enqueue_many({"n": n, **args} for n in numbers)


def _spread(numbers):
    for number in range(200):
        job = NewJob(task=f"handler{number}", handler=f"handler{number}", queue=f"queue{number % 5}")
        ours.app.repository.intake.add_many(job, [f'{{"n":{n}}}' for n in numbers[number::200]])


def _keyed(numbers):
    for n in numbers:
        ours.plain.using(key=f"key-{n}").enqueue(n)


def mixes(postgres):
    cases = [
        ("200 handlers over 5 queues", 60_000, _spread, {"BENCH_HANDLERS": "200"}),
        ("10 kB of arguments", 15_000, _all_of(ours.plain, padding="".join(map(str, range(2777)))), {}),
        ("One job in ten fails once", 40_000, _all_of(ours.flaky), {}),
        ("A line of output from every job", 30_000, _all_of(ours.chatty), {}),
        ("A key on every job", 10_000, _keyed, {}),
        ("`max_concurrency=8`", 3_000, _all_of(ours.capped), {}),
        ("`max_attempts=1`", 5_000, _all_of(ours.only_once), {}),
    ]
    ceilings = [
        ("`def` jobs that sleep 50 ms, of what 16 slots allow", 1_600, ours.sleeper, 16 / 0.05),
        ("The same under `max_concurrency=8`, of what that allows", 800, ours.capped_sleeper, 8 / 0.05),
        ("`async def` jobs that sleep 50 ms, of what 500 slots allow", 30_000, ours.async_sleeper, 500 / 0.05),
        ("Jobs that compute for 20 ms, of what the cores allow", 1_000, ours.cruncher, os.cpu_count() / 0.02),
    ]
    for name, server in databases(postgres):
        for label, jobs, load, env in cases:
            yield Figure(f"{label}, {name}", *medians(partial(_drain, server, jobs, load, **env)), "jobs/s")
        for label, jobs, task, most in ceilings:
            yield Figure(f"{label}, {name}", 100 * medians(partial(_drain, server, jobs, _all_of(task)))[0] / most, "%")
        yield Figure(
            f"Share of 50 ms jobs on the busier of two workers, {name}", *medians(partial(_share, server)), "%"
        )


def _share(server):
    with arena(server) as place:
        with place.serving(2) as nodes:
            for node in nodes:
                node.wait_ready()
            ours.sleeper.enqueue_many({"n": n} for n in range(1_600))
            stamps.wait_for(place.stamps, 1_600)
        return 100 * max(Counter(run.worker for run in ours.app.tasks.history("sleeper", 2_000)).values()) / 1_600


def starts(postgres):
    def tick_lag(server):
        with arena(server) as place:
            with place.serving(BENCH_CRON="1"):
                stamps.wait_for(place.stamps, 8)
            return 1000 * statistics.median(at - tick for tick, at in sorted(stamps.read(place.stamps).items())[2:])

    for name, server in databases(postgres):
        yield Figure(f"Tick to start of a lone cron task, median, {name}", *medians(partial(tick_lag, server)), "ms")
    yield Figure("Enqueue in another process to start, median, SQLite", *medians(partial(our_latency, None)), "ms")


class _Collector(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.received += len(self.rfile.read(int(self.headers["Content-Length"])))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


def tracing(postgres):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Collector) as collector:
        collector.received = 0
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{collector.server_port}"
        [rate] = medians(partial(our_drain, postgres, OTEL_EXPORTER_OTLP_ENDPOINT=endpoint))
        time.sleep(0.1)
        collector.shutdown()
    assert collector.received, "no spans arrived"
    yield Figure("Drain with every job traced over OTLP, one process, PostgreSQL", rate, "jobs/s")
