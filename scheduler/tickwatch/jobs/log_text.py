"""The stored form of an attempt's log, and how to find what is new in it.

A long log keeps only its head and its tail, with a note between them. It is stored again, whole, each time it grows.
"""

import re

HEAD_BYTES = TAIL_BYTES = 32_768

_GAP_NOTE = re.compile(r"\n\[… ([0-9,]+) bytes left out …\]\n")


def gap_note(left_out: int) -> bytes:
    return f"\n[… {left_out:,} bytes left out …]\n".encode()


class LogCursor:
    """Is given one attempt's log again and again, and returns the part that it has not returned before."""

    def __init__(self) -> None:
        # Counts bytes of all that the attempt printed, including those that the stored log leaves out.
        self._position = 0

    def unread(self, log: str, *, live: bool) -> str:
        # A live log that was saved in the middle of a character ends in U+FFFD. The next save has the real character.
        return self._advance(log.removesuffix("\ufffd") if live else log).decode(errors="replace")

    def _advance(self, log: str) -> bytes:
        data, read = log.encode(), self._position
        # Search only after the head, because the job itself may have printed text that looks like the note.
        gap = _GAP_NOTE.search(log, len(data[:HEAD_BYTES].decode(errors="ignore")))
        if gap is None or len(data) <= HEAD_BYTES + TAIL_BYTES:
            self._position = max(read, len(data))
            return data[read:]
        head, tail = log[: gap.start()].encode(), log[gap.end() :].encode()
        tail_start = HEAD_BYTES + int(gap[1].replace(",", ""))
        self._position = max(read, tail_start + TAIL_BYTES)
        if read >= tail_start:
            return tail[max(0, len(tail) - (self._position - read)) :]
        return head[read:] + gap_note(tail_start - max(read, HEAD_BYTES)) + tail
