"""The worker's end of the conversation with its fork server process."""

import json
import socket
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress

from tickwatch.child.protocol import ORDER

_START = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from tickwatch.child.forkserver import main; main(int(sys.argv[2]))"
)


class ForkServerClient:
    def __init__(self) -> None:
        self.socket, theirs = socket.socketpair()
        self._unread = b""
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _START, json.dumps(list(map(str, sys.path))), str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                # Out of reach of Ctrl-C, which is for the worker to handle.
                start_new_session=True,
            )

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

    def close(self) -> None:
        """Make it kill whatever children are left, and wait until it has."""
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.socket.close()
        try:
            self._process.wait(5)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
