"""Find what importing the app has left behind that forked children would share or lose."""

import asyncio
import fcntl
import gc
import logging
import os
import signal
import socket
import stat
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from tickwatch import scheduler
from tickwatch.child.forkserver import fork

# The allocator in pyarrow runs this thread, and works without it after a fork.
_HARMLESS_THREADS = {"jemalloc_bg_thd"}


class Leftovers:
    """Make one before the import, and call `find` after it."""

    def __init__(self) -> None:
        self._descriptors = set(_descriptors())
        self._mappings = _shared_mappings()

    def find(self) -> list[str]:
        # Tickwatch opens its own connections again when they are needed.
        for app in list(scheduler.instances):
            app.events.flush()
            app.close()
            for close in app.hooks.before_fork:
                close()
        gc.collect()
        objects = gc.get_objects()
        found = [*_threads(), *self._open(objects), *_others(objects)]
        if _shared_mappings() - self._mappings:
            found.append("shared memory, such as a multiprocessing lock")
        return list(dict.fromkeys(found or _native_threads()))

    def older_descriptors(self) -> list[int]:
        """Return the descriptors that have been open since before the import."""
        return [number for number, _, _ in self._descriptors & set(_descriptors())]

    def _open(self, objects: list[Any]) -> Iterator[str]:
        new = set(_descriptors()) - self._descriptors
        outputs = {(inode, mode) for number, inode, mode in self._descriptors if number in (1, 2)}
        if any(not loop.is_closed() for loop in instances(objects, asyncio.AbstractEventLoop)):
            yield "an event loop"
        logs = _log_descriptors(objects)
        files = {file.fd: file.path for file in psutil.Process().open_files()}
        for number, inode, mode in sorted(new):
            if (inode, mode) in outputs:
                # What a child wrote to it would not reach the job's log.
                yield "a second descriptor for standard output or standard error"
            elif stat.S_ISSOCK(mode):
                with socket.socket(fileno=os.dup(number)) as connection:
                    if number not in logs or connection.type != socket.SOCK_DGRAM:
                        yield _describe(connection)
            elif number in files:
                # Processes that share an open file share their position in it, which does not matter to an append.
                if number not in logs and not fcntl.fcntl(number, fcntl.F_GETFL) & os.O_APPEND:
                    yield f"the open file {files[number]}"
            elif not stat.S_ISCHR(mode) and not stat.S_ISDIR(mode):
                yield "an open pipe" if stat.S_ISFIFO(mode) else "an open descriptor"


def instances(objects: list[Any], kind: type[Any]) -> list[Any]:
    """Unlike `isinstance`, this does not make a lazy proxy load what it stands for."""
    kinds = {each for each in set(map(type, objects)) if type.__subclasscheck__(kind, each)}
    return [each for each in objects if type(each) in kinds] if kinds else []


def _descriptors() -> Iterator[tuple[int, int, int]]:
    for name in os.listdir("/dev/fd"):
        with suppress(OSError):
            status = os.fstat(int(name))
            yield int(name), status.st_ino, status.st_mode


def _log_descriptors(objects: list[Any]) -> set[int]:
    numbers = set()
    for handler in instances(objects, logging.Handler):
        for attribute in ("stream", "socket", "sock"):
            with suppress(AttributeError, OSError, ValueError):
                numbers.add(getattr(handler, attribute).fileno())
    return numbers


def _describe(connection: socket.socket) -> str:
    with suppress(OSError):
        if peer := connection.getpeername():
            return f"a connection to {peer[0]}:{peer[1]}" if isinstance(peer, tuple) else f"a connection to {peer!s}"
    return "a socket"


def _shared_mappings() -> set[str]:
    if sys.platform != "linux":
        return set()
    return {line for line in Path("/proc/self/maps").read_text(errors="replace").splitlines() if " rw-s " in line}


def _threads() -> Iterator[str]:
    for thread in threading.enumerate():
        # Tickwatch starts its own threads again after a fork.
        if thread is not threading.current_thread() and not thread.name.startswith("tickwatch-"):
            yield f"the thread {thread.name!r}"


def _others(objects: list[Any]) -> Iterator[str]:
    for process in psutil.Process().children():
        with suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE:
                yield f"the process {process.name()!r}"
    if signal.getitimer(signal.ITIMER_REAL)[0]:
        yield "an interval timer"
    for folder in instances(objects, tempfile.TemporaryDirectory):
        # The first child to exit would delete it.
        if os.path.exists(folder.name):
            yield f"the temporary directory {folder.name}"


def _native_threads() -> Iterator[str]:
    """Yield the threads of C libraries that outlast a fork. OpenBLAS, in NumPy, ends its own and starts them again."""
    if sys.platform != "linux" or not _unknown_threads():
        return
    if (pid := fork()) == 0:
        os._exit(0)
    os.waitpid(pid, 0)
    # The system goes on listing a thread for a moment after it has been joined.
    deadline = time.monotonic() + 0.5
    while (names := _unknown_threads()) and time.monotonic() < deadline:
        time.sleep(0.005)
    yield from (f"the native thread {name!r}" for name in names)


def _unknown_threads() -> list[str]:
    # After a fork, the main thread's `native_id` is still that of the parent.
    known, names = {str(os.getpid()), *(str(thread.native_id) for thread in threading.enumerate())}, []
    for task in Path("/proc/self/task").iterdir():
        with suppress(OSError):
            if task.name not in known and (name := (task / "comm").read_text().strip()) not in _HARMLESS_THREADS:
                names.append(name)
    return names
