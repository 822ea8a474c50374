"""The worker's handle on one child process: its pipes and the jobs that it has been sent."""

import fcntl
import itertools
import os
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from math import inf

from msgspec import DecodeError, Struct

from tickwatch.child.page import SIZE
from tickwatch.child.protocol import (
    END,
    GUARD,
    SPAWN,
    Batch,
    Boot,
    Lines,
    Pipes,
    Ready,
    Recipe,
    Report,
    decode_reports,
    line,
)
from tickwatch.repository.records import LIMITED_LEASE
from tickwatch.tasks.handlers import Handler
from tickwatch.worker.committer import Committer
from tickwatch.worker.pool.assignment import Assignment
from tickwatch.worker.pool.forkserver import ForkServerClient
from tickwatch.worker.pool.growth import Growth
from tickwatch.worker.pool.loop_watch import LoopWatch
from tickwatch.worker.waiter import write_some

# A limited job is killed this long before its lease could run out.
GUARD_MARGIN = 5.0
# Time for exit handlers, which may flush traces, when a child is retired.
EXIT_GRACE = 3.0

_numbers = itertools.count(1)


class Child:
    def __init__(self, forkserver: ForkServerClient, boot: Boot, committer: Committer, *extra: int) -> None:
        """`extra` are descriptors to give it after its pipes."""
        self.number = next(_numbers)
        self.pid: int | None = None
        self.is_async = boot.is_async
        # The jobs whose handlers wait in `app.jobs.wait` or `result`, each with the job that it waits for.
        self.job_waits: set[tuple[int, int]] = set()
        self.jobs: dict[int, Assignment] = {}
        self.ready = False
        self.greeting: Ready | None = None
        # It takes no more jobs; then it has been told to go.
        self.retiring = False
        self.ending = False
        self.growth = Growth()
        self.idle_since = self.given_at = self.spawned_at = time.monotonic()
        self.unsent = bytearray()
        self.inbox = self.outbox = -1
        self.server = forkserver
        self._lines = Lines()
        self._known: dict[str, Handler] = {}
        self._next_job = 1
        self._guard = inf
        self._open(boot, committer, extra)
        # These three are for an async child. `group` is set if it runs only one group of suspects.
        self.loop = LoopWatch(self._control)
        self.group: int | None = None
        self._revoked = 0

    @property
    def blocked(self) -> bool:
        return self.loop.blocked or bool(self._revoked)

    @property
    def current(self) -> Assignment | None:
        """Return the job that a child that runs one at a time is on."""
        return next(iter(self.jobs.values()), None)

    def greeted(self, greeting: Ready, now: float) -> None:
        self.greeting, self.growth, self.idle_since = greeting, Growth(greeting.memory), now
        self.ready = greeting.error is None and not greeting.serves

    def give(self, jobs: Sequence[Assignment]) -> None:
        new = [each for each in {job.handler for job in jobs} if self._known.get(each.name) is not each]
        self._known.update({handler.name: handler for handler in new})
        for handler in new:
            self.growth.loading[handler.name] = time.monotonic()
        recipes = [
            Recipe(
                h.name, h.module, h.line, h.class_name, h.runner, None if h.spec is None else dict(h.spec), h.options
            )
            for h in new
        ]
        if not self.jobs:
            self.loop.turned_at = self.given_at = time.monotonic()
        first, self._next_job = self._next_job, self._next_job + len(jobs)
        self.jobs.update(enumerate(jobs, first))
        self.update_guard()
        if not self.is_async and len(jobs) > 1:
            os.write(self._ticket_writer, bytes(len(jobs) - 1))
        start_by = None if not jobs or jobs[0].start_by == inf else jobs[0].start_by
        self.send(Batch(first, recipes, [job.claim for job in jobs], start_by))

    def take_back(self) -> list[Assignment]:
        """Withdraw the jobs of the batch that have not started."""
        try:
            count = 0 if self.is_async else len(os.read(self._control, 65536))
        except BlockingIOError:
            return []
        return [self.jobs.popitem()[1] for _ in range(count)][::-1]

    def take_back_revoked(self) -> list[Assignment]:
        """Withdraw the jobs that a blocked loop has not started. One call revokes them, and the next takes them."""
        if not self._revoked:
            if self.loop.blocked and self.unstarted():
                self._revoked = self._next_job - 1
                self.loop.revoke(self._revoked)
            return []
        # A job whose code is running may have passed its check just before the revocation.
        running, unstarted = self.loop.running, self.unstarted()
        self._revoked *= running in unstarted
        return [self.jobs.pop(number) for number in unstarted if number != running]

    def marked(self) -> Assignment | None:
        """Return the job whose code an async child is running at this instant."""
        return self.jobs.get(self.loop.running)

    def unstarted(self) -> list[int]:
        """Return the numbers of the jobs that an async child has been sent but has not got to."""
        started = self.loop.started
        return list(itertools.takewhile(lambda number: number > started, reversed(self.jobs)))[::-1]

    def update_guard(self) -> None:
        """Have the fork server kill the child before the lease of a limited job can run out."""
        renewed = min([job.renewed_at for job in self.jobs.values() if job.limited], default=inf)
        if (guard := renewed + LIMITED_LEASE - GUARD_MARGIN) != self._guard:
            self._guard = guard
            self.server.order(GUARD, self.number, guard)

    @property
    def guarded(self) -> bool:
        return self._guard != inf

    def send(self, message: Struct) -> None:
        self.unsent += line(message)
        self.flush()

    def flush(self, *_: object) -> bool:
        return write_some(self.inbox, self.unsent)

    def read(self) -> list[Report] | None:
        """Return what it has reported, or None if it can report no more."""
        try:
            data = os.read(self.outbox, 1 << 17)
            return decode_reports(self._lines.feed(data)) if data else None
        except BlockingIOError:
            return []
        except DecodeError:
            # It was stopped in the middle of a message.
            self.end()
            return []

    def end(self) -> None:
        """Send SIGTERM to it and all that it has started, and SIGKILL soon after."""
        self.retiring = self.ending = True
        self.server.order(END, self.number)

    def retire(self) -> None:
        """Let an idle child exit in its own time."""
        self.retiring = self.ending = True
        self._descriptors.remove(self.inbox)
        os.close(self.inbox)
        self.inbox = -1
        self.unsent.clear()
        self.server.order(END, self.number, EXIT_GRACE)

    def close(self) -> None:
        while self._descriptors:
            with suppress(OSError):
                os.close(self._descriptors.pop())

    def _open(self, boot: Boot, committer: Committer, extra: Sequence[int]) -> None:
        self._descriptors: list[int] = []
        try:
            (their_inbox, self.inbox), (self.outbox, their_outbox) = self._pipe(), self._pipe()
            (stdout, their_stdout), (stderr, their_stderr) = self._pipe(), self._pipe()
            self._descriptors.append(requests := committer.connect())
            if self.is_async:
                with tempfile.TemporaryFile() as page:
                    page.truncate(SIZE)
                    self._control = os.dup(page.fileno())
                    self._descriptors.append(self._control)
            else:
                self._control, self._ticket_writer = self._pipe()
        except OSError:
            self.close()
            raise
        if sys.platform == "linux":
            # A whole batch then goes in one write. The system may refuse, and that only costs more writes.
            with suppress(OSError):
                fcntl.fcntl(self.inbox, fcntl.F_SETPIPE_SZ, 1 << 19)
        self.raw = {1: stdout, 2: stderr}
        for descriptor in (self.inbox, self.outbox, self._control, stdout, stderr):
            os.set_blocking(descriptor, False)
        pipes = Pipes(their_inbox, their_outbox, self._control, requests, stdout, their_stdout, stderr, their_stderr)
        self.server.order(SPAWN, self.number, descriptors=[*pipes, *extra])
        for descriptor in (their_inbox, their_outbox, requests, their_stdout, their_stderr):
            self._descriptors.remove(descriptor)
            os.close(descriptor)
        self.send(boot)

    def _pipe(self) -> tuple[int, int]:
        ends = os.pipe()
        self._descriptors += ends
        return ends
