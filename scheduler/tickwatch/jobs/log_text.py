"""The stored form of an attempt's log, and how to find what is new in it.

A long log keeps only its head and its tail, with a note between them. While its job runs, it is stored in
pieces, so that each save writes only what is new.
"""

import re
from collections.abc import Sequence

from tickwatch.repository.records import LogPiece

HEAD_BYTES = TAIL_BYTES = 32_768

_GAP_NOTE = re.compile(r"\n\[… ([0-9,]+) bytes left out …\]\n")


def gap_note(left_out: int) -> bytes:
    return f"\n[… {left_out:,} bytes left out …]\n".encode()


def log_text(kept: bytes | bytearray, size: int) -> str:
    """Return the text of a log of `size` bytes, given its head and its tail joined together."""
    if left_out := size - len(kept):
        kept = kept[:HEAD_BYTES] + gap_note(left_out) + kept[HEAD_BYTES:]
    return kept.decode(errors="replace").replace("\0", "\ufffd")


def pieces_since(kept: bytes | bytearray, size: int, saved: int) -> list[LogPiece]:
    """Return what the head and the tail have gained since the log was `saved` bytes long."""
    tail_start = max(saved, HEAD_BYTES, size - TAIL_BYTES)
    head, tail = kept[saved:HEAD_BYTES], kept[tail_start - size :] if tail_start < size else b""
    return [LogPiece(start, bytes(data)) for start, data in ((saved, head), (tail_start, tail)) if data]


def joined(pieces: Sequence[LogPiece]) -> str:
    """Return the text of a log from its pieces, which are in order. They overlap where a save was repeated."""
    size = max(piece.end for piece in pieces)
    left_out, kept = max(0, size - HEAD_BYTES - TAIL_BYTES), bytearray()
    for start, data in pieces:
        if start >= HEAD_BYTES:
            outdated = max(0, HEAD_BYTES + left_out - start)
            start, data = start + outdated - left_out, data[outdated:]
        kept[start : start + len(data)] = data
    return log_text(kept, size)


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
