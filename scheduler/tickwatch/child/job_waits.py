"""Tell the worker when a handler waits for another job without giving up its slot, so that health can name it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from tickwatch.child.link import Link
from tickwatch.child.protocol import JobWait
from tickwatch.execution import context
from tickwatch.jobs import waiting


def report_waits(link: Link) -> None:
    pid = os.getpid()

    @contextmanager
    def report(awaited: int) -> Iterator[None]:
        # A process that a handler forked must not write into the middle of our messages.
        job = context.running_job.get(context.only_job) if os.getpid() == pid else None
        if job:
            link.send(JobWait(job.id, awaited, True))
        try:
            yield
        finally:
            if job:
                link.send(JobWait(job.id, awaited, False))

    waiting.report_wait = report
