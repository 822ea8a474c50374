"""What jobs print: kept for their executions, and passed on to the worker's own output."""

import codecs
import os
import queue
import sys
import threading
from contextlib import suppress
from typing import TextIO

from tickwatch.jobs.log_text import HEAD_BYTES, TAIL_BYTES, log_text, pieces_since
from tickwatch.repository.records import LogPiece

# Text for the worker's own output waits for its reader up to this many bytes, and is then left out. Nothing waits for
# that reader: the thread that passes the text on also enforces timeouts, under a lock that lease renewal needs.
ECHO_BYTES = 16 * 2**20
# What it costs to keep one piece of text, beside the text itself.
_PIECE_BYTES = 100


class Log:
    """One execution's output: its beginning and its end."""

    def __init__(self) -> None:
        self.size = 0
        self.saved_size = 0
        # Whether pieces have been given out for saving, and whether the attempt's outcome has been made.
        self.was_live = self.closed = False
        self.unfinished: dict[int, bytes] = {}
        self._kept = bytearray()

    def add(self, stream: int, data: bytes) -> bytes:
        """Keep the text, and return the lines that it completes, so that those of other jobs cannot cut into them."""
        self.size += len(data)
        self._kept += data
        del self._kept[HEAD_BYTES:-TAIL_BYTES]
        data = self.unfinished.get(stream, b"") + data
        end = len(data) if len(data) > TAIL_BYTES else max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        self.unfinished[stream] = data[end:]
        return data[:end]

    def text(self) -> str:
        return log_text(self._kept, self.size)

    def unsaved(self) -> list[LogPiece]:
        if self.closed:
            return []
        self.was_live = True
        return pieces_since(self._kept, self.size, self.saved_size)


class Echo:
    """`put` is called on one thread at a time."""

    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[tuple[int, bytes] | None] = queue.SimpleQueue()
        self._accepted = self._written = self._left_out = 0
        self._thread = threading.Thread(target=self._write, name="tickwatch-output", daemon=True)
        self._thread.start()

    def put(self, stream: int, data: bytes) -> None:
        # Once full it takes nothing until it is half empty, so that there are few gaps.
        if self._accepted - self._written > (ECHO_BYTES / 2 if self._left_out else ECHO_BYTES):
            self._left_out += len(data)
        else:
            self._note_gap()
            self._accept(stream, data)

    def close(self) -> None:
        self._note_gap()
        self._queue.put(None)
        self._thread.join(2)

    def _note_gap(self) -> None:
        if count := self._left_out:
            self._left_out = 0
            self._accept(2, f"[{count:,} bytes from jobs are left out here: this output is read too slowly]\n".encode())

    def _accept(self, stream: int, data: bytes) -> None:
        self._accepted += len(data) + _PIECE_BYTES
        self._queue.put((stream, data))

    def _write(self) -> None:
        decoders = {stream: codecs.getincrementaldecoder("utf-8")("replace") for stream in (1, 2)}
        for stream, data in iter(self._queue.get, None):
            with suppress(OSError, ValueError, AttributeError):
                _write_to(sys.stdout if stream == 1 else sys.stderr, decoders[stream].decode(data))
            self._written += len(data) + _PIECE_BYTES


def _write_to(target: TextIO, text: str) -> None:
    if target not in (sys.__stdout__, sys.__stderr__):
        target.write(text)
        target.flush()
        return
    # While it waited for a slow reader, `write` would hold the stream's lock, and Python could not exit.
    target.flush()
    data = text.encode(target.encoding, "backslashreplace")
    while data:
        data = data[os.write(target.fileno(), data) :]
