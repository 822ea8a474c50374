"""Find what is new in an attempt's stored log, which is rewritten as it grows and keeps only its head and tail."""

import re

from tickwatch.worker.pool.output import HEAD_BYTES, TAIL_BYTES

_GAP = re.compile(r"\n\[… ([0-9,]+) bytes left out …\]\n")


class GrowingLog:
    def __init__(self) -> None:
        self._position = 0

    def unread_live(self, log: str | None) -> bytes:
        """A log that stops in the middle of a character ends in a replacement mark, which the next will not have."""
        return self.unread((log or "").removesuffix("\ufffd"))

    def unread(self, log: str) -> bytes:
        data, read = log.encode(), self._position
        # The real gap follows the head. A job may have printed text that looks like one.
        gap = _GAP.search(log, len(data[:HEAD_BYTES].decode(errors="ignore")))
        if gap is None or len(data) <= HEAD_BYTES + TAIL_BYTES:
            self._position = max(read, len(data))
            return data[read:]
        head, tail = log[: gap.start()].encode(), log[gap.end() :].encode()
        tail_start = HEAD_BYTES + int(gap[1].replace(",", ""))
        self._position = max(read, tail_start + TAIL_BYTES)
        if read >= tail_start:
            return tail[max(0, len(tail) - (self._position - read)) :]
        return head[read:] + f"\n[… {tail_start - max(read, HEAD_BYTES):,} bytes left out …]\n".encode() + tail
