"""A fork server: a process that forks a worker's children and sees to it that they end.

Being a process of its own, it can kill the children when the worker is killed, or freezes while a limited job's lease
runs out. It never imports while it serves: an import that is to be shared runs before, in the worker or in a child.
"""

import ctypes
import os
import select
import signal
import socket
import sys
import time
import warnings
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf

import psutil

from tickwatch.child.protocol import END, EXITED, EXPIRED, GUARD, KILL_AFTER, ORDER, SPAWN, SPAWNED, Pipes

_PR_SET_PDEATHSIG = 1
SIGNALS = (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def fork() -> int:
    # Python warns of any other thread. Those that an import may leave here are known to survive a fork.
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return os.fork()


@dataclass
class Forked:
    pid: int
    kill_at: float = inf
    guard_until: float = inf
    expired: bool = False
    # Descendants that have been seen, since one that starts a session of its own escapes the process group.
    descendants: set[psutil.Process] = field(default_factory=set)

    def send(self, number: signal.Signals) -> None:
        with suppress(OSError):
            os.killpg(self.pid, number)
        for process in self.descendants:
            with suppress(psutil.Error, OSError):
                if (group := os.getpgid(process.pid)) == process.pid and process.is_running():
                    os.killpg(group, number)
                elif group != self.pid:
                    process.send_signal(number)

    def signal_tree(self, number: signal.Signals) -> None:
        with suppress(psutil.Error):
            self.descendants.update(psutil.Process(self.pid).children(recursive=True))
        self.send(number)


class ForkServer:
    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._wakeup, self._alarm = socket.socketpair()
        self._alarm.setblocking(False)
        self._children: dict[int, Forked] = {}
        self._worker = os.getppid()
        signal.set_wakeup_fd(self._alarm.fileno())
        # A service manager may signal every process, and this one must outlast the worker.
        self._handlers = {number: signal.signal(number, lambda *_: None) for number in SIGNALS}

    def serve(self) -> list[int]:
        """Return only in a new child, with the descriptors that it was sent. Exit once the worker has gone."""
        ready = select.poll()
        for each in (self._socket, self._wakeup):
            ready.register(each, select.POLLIN)
        with suppress(ConnectionError):
            # The socket closes with the worker, unless a process that the worker's program forked holds a copy.
            while os.getppid() == self._worker:
                soonest = min(
                    (min(forked.kill_at, forked.guard_until) for forked in self._children.values()), default=inf
                )
                timeout = min(1.0, max(0.0, soonest - time.monotonic()))
                readable = dict(ready.poll(1000 * timeout))
                if self._wakeup.fileno() in readable:
                    self._wakeup.recv(4096)
                if self._socket.fileno() in readable:
                    message, descriptors, _, _ = socket.recv_fds(self._socket, ORDER.size, len(Pipes._fields) + 1)
                    if not message:
                        break
                    operation, number, value = ORDER.unpack(message)
                    if self._obey(operation, number, value, descriptors):
                        return descriptors
                self._enforce()
        for forked in self._children.values():
            forked.signal_tree(signal.SIGKILL)
        for forked in self._children.values():
            os.waitpid(forked.pid, 0)
        os._exit(0)

    def _obey(self, operation: bytes, number: int, value: float, descriptors: list[int]) -> bool:
        """Carry out an order, and say whether this is now a new child."""
        if operation == SPAWN:
            return self._spawn(number, descriptors)
        if forked := self._children.get(number):
            if operation == GUARD:
                forked.guard_until = value
            elif operation == END and value:
                forked.kill_at = min(forked.kill_at, time.monotonic() + value)
            elif operation == END:
                forked.kill_at = min(forked.kill_at, time.monotonic() + KILL_AFTER)
                forked.signal_tree(signal.SIGTERM)
        return False

    def _spawn(self, number: int, descriptors: list[int]) -> bool:
        try:
            pid = fork()
        except OSError as error:
            self._socket.sendall(ORDER.pack(EXITED, number, error.errno or 1))
        else:
            if pid == 0:
                self._become_child()
                return True
            with suppress(OSError):
                os.setpgid(pid, pid)
            self._children[number] = Forked(pid)
            self._socket.sendall(ORDER.pack(SPAWNED, number, pid))
        for descriptor in descriptors:
            os.close(descriptor)
        return False

    def _become_child(self) -> None:
        os.setpgid(0, 0)
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        signal.set_wakeup_fd(-1)
        for number, handler in self._handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)
        for each in (self._socket, self._wakeup, self._alarm):
            each.close()

    def _enforce(self) -> None:
        now = time.monotonic()
        for number, forked in list(self._children.items()):
            pid, status = os.waitpid(forked.pid, os.WNOHANG)
            if pid:
                forked.send(signal.SIGKILL)
                del self._children[number]
                report = EXPIRED if forked.expired else EXITED
                self._socket.sendall(ORDER.pack(report, number, os.waitstatus_to_exitcode(status)))
            elif min(forked.kill_at, forked.guard_until) <= now:
                forked.expired = forked.guard_until <= now
                forked.kill_at = forked.guard_until = inf
                forked.signal_tree(signal.SIGKILL)
