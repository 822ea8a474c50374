"""Loopback ports that parallel test processes do not hand out twice."""

import fcntl
import os
import secrets
import socket
import tempfile
import threading
from functools import cache
from pathlib import Path

HOST = "127.0.0.1"

# Below the range that the kernel gives to outgoing connections, so a stopped server's port stays free for it.
_PORTS = range(15_000, 32_000)
_taken = set()
_lock = threading.Lock()


@cache
def _reservations():
    return os.open(Path(tempfile.gettempdir(), f"tickwatch-test-ports-{os.getuid()}"), os.O_CREAT | os.O_RDWR, 0o600)


def free_port():
    """Return an unused port, reserved for this process until it ends by a lock on one byte of a shared file."""
    with _lock:
        for _ in _PORTS:
            port = secrets.choice(_PORTS)
            if port in _taken:
                continue
            try:
                fcntl.lockf(_reservations(), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
                with socket.socket() as probe:
                    probe.bind((HOST, port))
            except OSError:
                continue
            _taken.add(port)
            return port
    raise RuntimeError(f"No loopback port is free in {_PORTS}.")
