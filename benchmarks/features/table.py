"""Time the operations on both databases at both sizes, and lay the times out as one table."""

import logging
import os
from collections import defaultdict
from contextlib import closing, contextmanager

from benchmarks.arena import ROOT, arena
from benchmarks.features import app as tasks
from benchmarks.features.in_django import django
from benchmarks.features.jobs import jobs
from benchmarks.features.operations import INTERFACES, Site
from benchmarks.features.schedules import schedules
from benchmarks.features.workflows import workflows
from benchmarks.report import databases
from tests.support.nodes import Node

# A part sets a scene and yields its operations. It is given a site, and a function from a usual size to the one to use.
PARTS = [jobs, schedules, workflows, django]
SMALL = 10
SIZES = [lambda usual: SMALL, lambda usual: 10 * usual]


def measure(part, server, sized):
    """Yield each operation of a part with an interface and its seconds. The node runs no jobs, so the scene stays."""
    env = {"PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))}
    # An installed package has bytecode. Without it, each command would first compile Tickwatch.
    env["PYTHONDONTWRITEBYTECODE"] = ""
    with arena(server) as place, _no_logging():
        env = place.env | env | {"TICKWATCH_DATABASE_URL": place.url, "TICKWATCH_APP": tasks.__name__}
        with Node(place.folder, "serve", "--no-worker", env=env) as node:
            site = Site(place, node.wait_ready(), env)
            # The first request to each part of the app also imports it.
            for path in ("/api/status", "/jobs"):
                site.get(path)(None)
            with closing(part(site, sized)) as operations:
                for operation in operations:
                    for interface in filter(vars(operation).get, INTERFACES):
                        yield operation, interface, operation.seconds(interface)


def table(postgres, parts=PARTS):
    """Yield the lines of the table. A cell has the slower database's milliseconds at each size."""
    yield _line(f"Milliseconds at a size of {SMALL}; at the large size", "Large size", *INTERFACES.values())
    yield "|---" * (2 + len(INTERFACES)) + "|"
    for part in parts:
        large, times = {}, defaultdict(list)
        for sized in SIZES:
            for _, server in databases(postgres):
                for operation, interface, seconds in measure(part, server, sized):
                    large[operation.name] = operation.size
                    times[operation.name, interface, sized].append(seconds)
        for name, size in large.items():
            cells = ([times[name, interface, sized] for sized in SIZES] for interface in INTERFACES)
            yield _line(name, size, *("; ".join(_milliseconds(max(own)) for own in cell if own) for cell in cells))


@contextmanager
def _no_logging():
    """The scenes fail jobs and retire tasks on purpose, and the log of that would land among the table's lines."""
    logging.disable(logging.ERROR)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def _milliseconds(seconds: float) -> str:
    rounded = float(f"{1000 * seconds:.2g}")
    return f"{rounded:,.0f}" if rounded >= 10 else f"{rounded:.1f}"


def _line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"
