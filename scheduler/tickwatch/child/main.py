"""A child's life: get the app, then run batches until the worker closes the pipe."""

import gc
import os
import signal
import sys
import tomllib  # noqa: F401 (Each child reads the config file, and would spend half its start on this import.)
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import msgspec

from tickwatch import sentry
from tickwatch.child.concurrent import ConcurrentChild
from tickwatch.child.forkserver import SIGNALS, ForkServer
from tickwatch.child.job_waits import report_waits
from tickwatch.child.leftovers import Leftovers
from tickwatch.child.link import Link
from tickwatch.child.loading import LibraryChangedError, Loader, import_app
from tickwatch.child.protocol import Boot, Pipes, Ready
from tickwatch.child.randomness import Generators
from tickwatch.child.serial import SerialChild
from tickwatch.execution import lifespan
from tickwatch.execution.describe import describe_error
from tickwatch.execution.event_loop import EventLoop
from tickwatch.flow import run


def main(descriptor: int) -> None:
    """Be the bare fork server, and go on in each of its children."""
    for number in SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    descriptors, count = _serve(descriptor), len(Pipes._fields)
    pipes, servers = Pipes(*descriptors[:count]), descriptors[count:]
    link = Link(pipes)
    inbox, boot = _read_boot(pipes)
    leftovers = []
    with _reporting_failure(link):
        if servers:
            os.set_inheritable(servers[0], False)
            checker, generators = Leftovers(), Generators()
        import_app(boot)
        link.capture_logging()
        if servers:
            generators.find()
            leftovers = checker.find()
    if leftovers:
        os.close(servers[0])
    elif servers:
        inbox.close()
        link.send(Ready(0, serves=True))
        pipes = Pipes(*_serve(servers[0]))
        link.move_to(pipes)
        _run_forked(pipes, link, generators)
        return
    _run_jobs(pipes, link, inbox, boot, leftovers)


def serve_imported(descriptor: int, generators: Generators) -> None:
    """Be the fork server of an app that this process already has, and go on in each of its children."""
    pipes = Pipes(*_serve(descriptor))
    link = Link(pipes)
    link.capture_logging()
    _run_forked(pipes, link, generators)


def _run_forked(pipes: Pipes, link: Link, generators: Generators) -> None:
    generators.reseed()
    inbox, boot = _read_boot(pipes)
    with _reporting_failure(link):
        import_app(boot)
    _run_jobs(pipes, link, inbox, boot, [])


def _serve(descriptor: int) -> list[int]:
    # Left alone by the collector, the pages that children inherit stay shared.
    gc.freeze()
    return ForkServer(descriptor).serve()


def _read_boot(pipes: Pipes) -> tuple[BinaryIO, Boot]:
    inbox = open(pipes.inbox, "rb")  # noqa: SIM115
    if not (first := inbox.readline()):
        sys.exit()
    return inbox, msgspec.json.decode(first, type=Boot)


@contextmanager
def _reporting_failure(link: Link) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        link.send(Ready(0, describe_error(error), isinstance(error, LibraryChangedError)))
        # A thread that the import started must not keep this process alive.
        os._exit(1)


def _run_jobs(pipes: Pipes, link: Link, inbox: BinaryIO, boot: Boot, leftovers: list[str]) -> None:
    with _reporting_failure(link):
        loader, loop = Loader(boot), EventLoop()
        lifespan.start(loader.hooks, loop)
        loader.middleware[:0] = sentry.child_middleware(boot.is_async)
    report_waits(link)
    if boot.settings.get("database", "").startswith("sqlite"):
        run.holds_write_lock = loader.in_transaction
    # What the imports made is here to stay, and need not be walked by every full collection.
    gc.freeze()
    # No job is sent before this, so `inbox` has buffered nothing, and the async child can read the pipe itself.
    link.ready(leftovers)
    with inbox:
        if boot.is_async:
            loop.run(ConcurrentChild(pipes, link, loader).serve())
        else:
            SerialChild(pipes, link, loader, loop, inbox).serve()
    lifespan.stop(loader.hooks, loop)
    loop.close()
