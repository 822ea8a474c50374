"""Start children, and hear of their ends.

The first child imports the app. If the import can be shared, that child becomes the app's fork server, and all later
children are forked from it. Otherwise it runs jobs, and the bare fork server forks others that import afresh.
The command line forks the app's fork server from its own import, and needs all this only if it cannot or that one dies.
"""

import os
import signal
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from tickwatch.child.protocol import EXPIRED, SPAWNED, Boot
from tickwatch.events import ImportNotShared
from tickwatch.models import StartFailure
from tickwatch.runtime.bus import Events
from tickwatch.tasks.runners import describe_exit
from tickwatch.worker.committer import Committer
from tickwatch.worker.pool.forkserver import ForkServerClient, start_fork_server, waiting_servers
from tickwatch.worker.pool.process import Child
from tickwatch.worker.pool.starts import Starts
from tickwatch.worker.pool.tracker import Tracker
from tickwatch.worker.waiter import Waiter

# Is given a child that can run no jobs any more, its exit status, whether a lease killed it, and the time.
OnGone = Callable[[Child, int, bool, float], None]


class Spawner:
    """Used only under the pool's lock."""

    def __init__(
        self,
        boot: Callable[[bool], Boot],
        events: Events,
        waiter: Waiter,
        tracker: Tracker,
        committer: Committer,
        on_gone: OnGone,
    ) -> None:
        self.starts = Starts(events)
        self.closing = False
        self._boot = boot
        self._events = events
        self._waiter = waiter
        self._tracker = tracker
        self._committer = committer
        self._on_gone = on_gone
        self._children: dict[int, Child] = {}
        self._starting: set[Child] = set()
        self._bare: ForkServerClient | None = None
        self._loaded: ForkServerClient | None = None
        # The child that is the app's fork server or may become it, and the connection to it in that role.
        self._first: tuple[Child, ForkServerClient] | None = None
        self._can_share = True
        if server := waiting_servers.pop(events, None):
            self._loaded = self._listen(server)

    @property
    def shares_import(self) -> bool:
        return self._loaded is not None

    def spawn(self, is_async: bool, now: float) -> Child | None:
        """Return a new child, unless one cannot be started just now."""
        if now < self.starts.retry_at or (self._first and not self._loaded):
            return None
        try:
            child = self._new_child(self._boot(is_async))
        except OSError as error:
            detail = f"the system refused: {error.strerror}"
            self.starts.failed(StartFailure("no_resources", detail), str(error), now)
            return None
        self._children[child.number] = child
        self._starting.add(child)
        self._waiter.watch(child.outbox, partial(self._hear_child, child))
        for stream, descriptor in child.raw.items():
            self._waiter.watch(descriptor, partial(self._tracker.read_raw, child, stream))
        return child

    def review(self, now: float) -> None:
        """Deal with the children that have become ready, and with those that take too long."""
        for child in list(self._starting):
            seconds = now - child.spawned_at
            if child.greeting and child.greeting.error is None:
                self._starting.remove(child)
                self.starts.succeeded(None if child.server is self._loaded else seconds)
                if self._first and child is self._first[0]:
                    self._first_is_ready(*self._first, child.greeting.leftovers, now)
            elif not self.starts.still_starting(seconds):
                self._starting.remove(child)
                self.starts.gave_up(seconds, now)
                child.end()

    def close(self, now: float) -> None:
        """Kill whatever is left."""
        self.closing = True
        for server in (self._loaded, self._bare):
            self._drop(server, now)

    def _new_child(self, boot: Boot) -> Child:
        if self._loaded:
            return Child(self._loaded, replace(boot, sources=None), self._committer)
        if self._bare is None:
            self._bare = self._listen(start_fork_server())
        if not self._can_share:
            return Child(self._bare, boot, self._committer)
        ours, theirs = socket.socketpair()
        with ours, theirs:
            self._first = Child(self._bare, boot, self._committer, theirs.fileno()), ForkServerClient(ours.dup())
        return self._first[0]

    def _first_is_ready(self, child: Child, server: ForkServerClient, leftovers: list[str], now: float) -> None:
        if leftovers:
            self._can_share, self._first = False, None
            server.close(wait=False)
            self._events.publish([ImportNotShared(tuple(leftovers))])
        else:
            self._loaded = self._listen(server)
            self._on_gone(child, 0, False, now)

    def _listen(self, server: ForkServerClient) -> ForkServerClient:
        self._waiter.watch(server.socket.fileno(), partial(self._hear_server, server))
        return server

    def _hear_child(self, child: Child, now: float) -> bool:
        alive = self._tracker.read(child, now)
        child.retiring = child.retiring or not alive
        return alive

    def _hear_server(self, server: ForkServerClient, now: float) -> bool:
        reports = server.read()
        if reports is None:
            self._drop(server, now)
        for operation, number, value in reports or ():
            if operation == SPAWNED:
                self._children[number].pid = int(value)
            else:
                self._remove(self._children[number], int(value), operation == EXPIRED, now)
        return True

    def _drop(self, server: ForkServerClient | None, now: float) -> None:
        """Part with a fork server, and with its children."""
        if server is None:
            return
        children = [child for child in self._children.values() if child.server is server]
        self._bare, self._loaded = (None if each is server else each for each in (self._bare, self._loaded))
        self._waiter.forget(server.socket.fileno())
        # A fork server kills its children when it is closed, but this one may have died.
        for child in () if self.closing else children:
            if child.pid is not None:
                with suppress(OSError):
                    os.killpg(child.pid, signal.SIGKILL)
        server.close(wait=self.closing)
        for child in children:
            self._remove(child, -signal.SIGKILL, False, now)

    def _remove(self, child: Child, status: int, expired: bool, now: float) -> None:
        del self._children[child.number]
        self._on_gone(child, status, expired, now)
        self._waiter.forget(child.inbox, child.outbox, *child.raw.values())
        child.close()
        if self._first and child is self._first[0]:
            server, self._first = self._first[1], None
            self._drop(server, now)
        if child in self._starting and not child.ready and not self.closing:
            self.starts.failed(*_why_not_started(child, status), now)
        self._starting.discard(child)


def _why_not_started(child: Child, status: int) -> tuple[StartFailure, str]:
    if child.pid is None and status > 0:
        detail = f"the system refused: {os.strerror(status)}"
        return StartFailure("no_resources", detail), detail
    if child.greeting is None or (error := child.greeting.error) is None:
        detail = f"the process that imported the app {describe_exit(status)}" if child.pid else "the fork server died"
        return StartFailure("import_failed", detail), detail
    if child.greeting.code_changed:
        return StartFailure("code_changed", "a library has changed on disk, which takes a restart"), error.message
    return StartFailure("import_failed", f"importing the app raised {error.type}"), error.traceback or str(error)
