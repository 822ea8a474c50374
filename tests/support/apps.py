"""Apps in modules of their own, which child processes and other programs can import."""

import importlib
import secrets
import sys
import textwrap
from contextlib import contextmanager

import psutil

PREAMBLE = """\
import asyncio, logging, os, pathlib, signal, subprocess, sys, time
from tickwatch import *

app = Scheduler({url!r})
HERE = pathlib.Path(__file__).parent


def mark(*words):
    "Leave a line that outlasts this process."
    with open(HERE / "marks", "a") as file:
        file.write(" ".join(map(str, words)) + "\\n")


def marks(first=None):
    path = HERE / "marks"
    lines = [line.split() for line in path.read_text().splitlines()] if path.exists() else []
    return [words for words in lines if first in (None, words[0])]


def until(name):
    "Block until the test creates this file."
    while not (HERE / name).exists():
        time.sleep(0.01)

"""


@contextmanager
def imported_app(folder, url, source):
    name = f"app_{secrets.token_hex(4)}"
    (folder / f"{name}.py").write_text(PREAMBLE.format(url=url) + textwrap.dedent(source))
    sys.path.insert(0, str(folder))
    try:
        importlib.invalidate_caches()
        module = importlib.import_module(name)
        try:
            yield module
        finally:
            for worker in module.app.workers:
                worker.stop(now=True)
            module.app.close()
    finally:
        sys.path.remove(str(folder))
        sys.modules.pop(name, None)


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def statuses(app, job):
    return [execution.status for execution in app.jobs.executions(job.id)]


def successes(app, task):
    """Count past the cache, and cheaply enough to poll."""
    return sum(totals.successes for totals in app.repository.history.totals([task]).values())
