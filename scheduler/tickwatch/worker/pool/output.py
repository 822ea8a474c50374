"""What jobs print: kept for their executions, and passed on to the worker's own output."""

import codecs
import queue
import sys
import threading
from contextlib import suppress

from tickwatch.jobs.log_text import HEAD_BYTES, TAIL_BYTES, gap_note

# If the worker's own output takes nothing for this long, it loses text. Jobs and their logs do not wait for it.
ECHO_PATIENCE = 0.5


class Log:
    """One execution's output: its beginning and its end."""

    def __init__(self) -> None:
        self.size = 0
        self.saved_size = 0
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
        kept = self._kept
        if left_out := self.size - len(kept):
            kept = kept[:HEAD_BYTES] + gap_note(left_out) + kept[HEAD_BYTES:]
        return kept.decode(errors="replace").replace("\0", "\ufffd")


class Echo:
    def __init__(self) -> None:
        self._queue: queue.Queue[tuple[int, bytes] | None] = queue.Queue(1_000)
        self._stuck = False
        self._thread = threading.Thread(target=self._write, name="tickwatch-output", daemon=True)
        self._thread.start()

    def put(self, stream: int, data: bytes) -> None:
        try:
            self._queue.put((stream, data), not self._stuck, ECHO_PATIENCE)
            self._stuck = False
        except queue.Full:
            self._stuck = True

    def close(self) -> None:
        with suppress(queue.Full):
            self._queue.put(None, timeout=ECHO_PATIENCE)
            self._thread.join(2)

    def _write(self) -> None:
        decoders = {stream: codecs.getincrementaldecoder("utf-8")("replace") for stream in (1, 2)}
        for stream, data in iter(self._queue.get, None):
            with suppress(OSError, ValueError, AttributeError):
                target = sys.stdout if stream == 1 else sys.stderr
                target.write(decoders[stream].decode(data))
                target.flush()
