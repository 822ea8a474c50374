"""A child's life: import the app, then run batches until the worker closes the pipe."""

import asyncio
import gc
import sys

import msgspec

from tickwatch.child.concurrent import ConcurrentChild
from tickwatch.child.link import Link
from tickwatch.child.loading import Loader
from tickwatch.child.protocol import Boot, Pipes, Ready
from tickwatch.child.serial import SerialChild
from tickwatch.execution.describe import describe_error


def main(pipes: Pipes) -> None:
    link = Link(pipes)
    with open(pipes.inbox, "rb") as inbox:
        if not (first := inbox.readline()):
            return
        boot = msgspec.json.decode(first, type=Boot)
        try:
            loader = Loader(boot)
        except BaseException as error:
            link.send(Ready(0, describe_error(error)))
            sys.exit(1)
        link.capture_logging()
        # What the imports made is here to stay, and need not be walked by every full collection.
        gc.freeze()
        # No job is sent before this, so `inbox` has buffered nothing, and the async child can read the pipe itself.
        link.ready()
        if boot.is_async:
            asyncio.run(ConcurrentChild(pipes, link, loader).serve())
        else:
            SerialChild(pipes, link, loader).serve(inbox)
