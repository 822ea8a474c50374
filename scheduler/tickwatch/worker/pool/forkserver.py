"""The worker's end of the conversation with a fork server."""

import json
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from weakref import WeakKeyDictionary

import psutil

from tickwatch.child.protocol import ORDER
from tickwatch.runtime.bus import Events

_START = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from tickwatch.child.main import main; main(int(sys.argv[2]))"
)


# How long a fork server gets to kill its children and exit.
CLOSE_WAIT = 5.0


class ForkServerClient:
    def __init__(
        self, connection: socket.socket, process: subprocess.Popen[bytes] | psutil.Process | None = None
    ) -> None:
        self.socket = connection
        self._process = process
        self._unread = b""

    def order(self, operation: bytes, child: int, value: float = 0.0, descriptors: Sequence[int] = ()) -> None:
        # A fork server that has died is noticed when its socket is read.
        with suppress(ConnectionError):
            message = ORDER.pack(operation, child, value)
            if descriptors:
                socket.send_fds(self.socket, [message], descriptors)
            else:
                self.socket.sendall(message)

    def read(self) -> list[tuple[bytes, int, float]] | None:
        """Return its reports, or None if it has died."""
        try:
            data = self.socket.recv(65536)
        except ConnectionError:
            return None
        self._unread += data
        whole = len(self._unread) - len(self._unread) % ORDER.size
        reports, self._unread = self._unread[:whole], self._unread[whole:]
        return list(ORDER.iter_unpack(reports)) if data else None

    def close(self, wait: bool = True) -> None:
        """Make it kill whatever children are left, and with `wait` return only once it has."""
        with suppress(OSError), self.socket:
            self.socket.shutdown(socket.SHUT_WR)
            self.socket.settimeout(CLOSE_WAIT)
            while wait and self.socket.recv(65536):
                pass
        if self._process:
            with suppress(psutil.NoSuchProcess):
                self._process.kill()
                self._process.wait()


# A fork server that already has the app waits here for the app's first worker, which knows it by the app's events.
waiting_servers: WeakKeyDictionary[Events, ForkServerClient] = WeakKeyDictionary()


def start_fork_server() -> ForkServerClient:
    """Start a fork server that has none of the app's code."""
    ours, theirs = socket.socketpair()
    with ours, theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, json.dumps(list(map(str, sys.path))), str(theirs.fileno())],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            # Out of reach of Ctrl-C, which is for the worker to handle.
            start_new_session=True,
        )
        return ForkServerClient(ours.dup(), process)
