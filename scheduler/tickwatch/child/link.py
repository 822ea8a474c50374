"""A child's end of its pipes, and the capture of what its jobs print."""

import io
import logging
import os
import select
import signal
import sys
import threading
import time
from contextvars import ContextVar
from typing import Any

from msgspec import Struct

from tickwatch.child.protocol import Output, Pipes, Progressed, Ready, Result, line
from tickwatch.execution import soft_timeout
from tickwatch.execution.progress import ProgressSender
from tickwatch.execution.results import Ending
from tickwatch.runtime.log_setup import FallbackHandler
from tickwatch.runtime.memory import MemoryMeter

running_number: ContextVar[int] = ContextVar("tickwatch_number", default=0)

# A background process that never stops printing holds a job up no longer than this.
DRAIN_WAIT = 0.2
LOG_FORMAT = "%(asctime)s %(levelname)s %(name)s: %(message)s"
_PIECE = 32_768
_TEXT: dict[str, Any] = {"encoding": "utf-8", "errors": "backslashreplace", "write_through": True}


def write_whole(descriptor: int, data: bytes) -> None:
    """Write to the worker, or exit if it has gone."""
    # A long message takes several writes, and a SoftTimeout between two of them would leave half of it in the pipe.
    long = len(data) > select.PIPE_BUF
    try:
        if long:
            signal.pthread_sigmask(signal.SIG_BLOCK, [soft_timeout.SIGNAL])
        while (written := os.write(descriptor, data)) < len(data):
            data = data[written:]
    except ConnectionError:
        os._exit(1)
    finally:
        if long:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [soft_timeout.SIGNAL])


class Link:
    def __init__(self, pipes: Pipes) -> None:
        self._attach(pipes)
        sys.stdout = self._redirected(sys.stdout, sys.__stdout__, 1)
        sys.stderr = self._redirected(sys.stderr, sys.__stderr__, 2)

    def move_to(self, pipes: Pipes) -> None:
        """In a child of the app's fork server, lead the streams that the app already holds to the child's own pipes."""
        old = self._pipes
        for descriptor in (old.outbox, old.control, old.requests, old.stdout_reader, old.stderr_reader):
            os.close(descriptor)
        self._attach(pipes)

    def _attach(self, pipes: Pipes) -> None:
        self._pipes = pipes
        self._outbox = pipes.outbox
        self._lock = threading.RLock()
        self._pid = os.getpid()
        self.progress = ProgressSender(lambda claim, progress: self.send(Progressed(claim.id, progress)))
        self._unread = select.poll()
        for descriptor in pipes:
            os.set_inheritable(descriptor, False)
        for number, reader, writer in ((1, pipes.stdout_reader, pipes.stdout), (2, pipes.stderr_reader, pipes.stderr)):
            os.dup2(writer, number)
            os.close(writer)
            self._unread.register(reader, select.POLLIN)

    def send(self, message: Struct) -> None:
        data = line(message)
        with self._lock:
            write_whole(self._outbox, data)

    def result(self, number: int, started: int, ending: Ending) -> Result:
        """Return the report of a job that has just ended."""
        ended, meter = time.monotonic_ns(), self._meter
        meter.after_job(started, ended)
        return Result(number, started, ended, meter.memory, meter.peak, ending)

    def ready(self, leftovers: list[str]) -> None:
        """Tell the worker that the app has been imported, and how much memory that took."""
        self._meter = MemoryMeter()
        self.send(Ready(self._meter.memory, leftovers=leftovers))

    def wait_for_output(self) -> None:
        """Wait until the worker has read what subprocesses wrote, so that it lands in the right job and in order."""
        with self._lock:
            if self._unread.poll(0):
                deadline = time.monotonic() + DRAIN_WAIT
                while self._unread.poll(0) and time.monotonic() < deadline:
                    time.sleep(0.0002)

    def output(self, stream: int, data: bytes, number: int | None = None) -> None:
        if os.getpid() != self._pid:
            # A process that a handler forked must not write into the middle of our messages.
            if stream:
                os.write(stream, data)
            return
        self.wait_for_output()
        for start in range(0, len(data), _PIECE):
            self.send(Output(running_number.get() if number is None else number, stream, data[start : start + _PIECE]))

    def capture_logging(self) -> None:
        """Call once the app has had its chance to configure logging."""
        root = logging.getLogger()
        # An app that has chosen where its records go gets them in the job's log too, but not in the worker's output.
        handler = FallbackHandler(self._stream(0) if root.handlers else sys.stderr)
        handler.setFormatter(logging.Formatter(LOG_FORMAT))
        if not root.handlers:
            root.setLevel(logging.INFO)
            # At INFO it logs whole URLs, secrets included.
            logging.getLogger("httpx2").setLevel(logging.WARNING)
        if not any(getattr(each, "stream", None) in (sys.stdout, sys.stderr) for each in root.handlers):
            root.addHandler(handler)

    def _redirected(self, current: Any, standard: Any, number: int) -> Any:
        """Change a standard stream in place, since an app that the worker imported may hold it or its buffer."""
        if standard is None:
            return self._stream(number)
        if isinstance(standard.buffer, io.BufferedWriter):
            standard.buffer.__init__(_Sink(self, number), buffer_size=1)  # type: ignore[misc]
        standard.__init__(_Sink(self, number), **_TEXT)
        return current

    def _stream(self, number: int) -> "io.TextIOWrapper[Any]":
        return io.TextIOWrapper(_Sink(self, number), **_TEXT)


class _Sink(io.RawIOBase):
    def __init__(self, link: Link, stream: int) -> None:
        self.name = f"<stream {stream}>"
        self._link = link
        self._stream = stream

    def writable(self) -> bool:
        return True

    def close(self) -> None:
        """Stay open: code that wraps `sys.stdout.buffer` would otherwise close it for every later job."""

    def fileno(self) -> int:
        return self._stream

    def write(self, data: Any) -> int:
        self._link.output(self._stream, bytes(data))
        return len(data)
