"""Pass on how far running jobs have come, a few times a second however often their handlers say it."""

import math
import os
import threading
import time
from collections.abc import Callable
from numbers import Number
from typing import Any

from tickwatch.errors import InvalidArgumentError
from tickwatch.execution.describe import storable
from tickwatch.models import Progress
from tickwatch.repository.records import Claim

# With the worker's own pause between saves, progress is stored within a second.
SEND_EVERY = 0.2
MAX_NOTE = 1_000
# Above this, a browser could not read the number exactly.
MAX_AMOUNT = 2**53


def checked(done: Any, total: Any, note: Any) -> Progress:
    return Progress(
        _amount(done, "done"),
        None if total is None else _amount(total, "total"),
        None if note is None else str(note),
    )


def _amount(value: Any, name: str) -> int | float:
    if type(value) is int and 0 <= value <= MAX_AMOUNT:
        return value
    number = float(value) if isinstance(value, Number) and hasattr(value, "__float__") else math.nan
    if not 0 <= number <= MAX_AMOUNT:
        raise InvalidArgumentError(f"Progress: {name} must be a number from 0 to 2**53, not {value!r:.80}.", name)
    return int(number) if number.is_integer() else number


class ProgressSender:
    """Calls `send` with each job's latest progress, on a thread that lives only while there is some to send.

    With `at_once`, progress that follows a quiet spell is sent by the handler's own thread. It then shows even if the
    handler goes on to a long call that holds the GIL.
    """

    def __init__(self, send: Callable[[Claim, Progress], object], at_once: bool = True) -> None:
        self._send = send
        self._at_once = at_once
        self._unsent: dict[int, tuple[Claim, Progress]] = {}
        self._lock = threading.RLock()
        self._sending = False
        self._pid = os.getpid()

    def put(self, claim: Claim, progress: Progress) -> None:
        self._unsent[claim.id] = claim, progress
        if not self._sending and os.getpid() == self._pid:
            self._sending = True
            threading.Thread(target=self._repeat, name="tickwatch-progress", daemon=True).start()
            if self._at_once:
                self.flush(claim.id)

    def flush(self, job_id: int) -> None:
        with self._lock:
            if unsent := self._unsent.pop(job_id, None):
                claim, latest = unsent
                self._send(claim, Progress(latest.done, latest.total, latest.note and storable(latest.note, MAX_NOTE)))

    def _repeat(self) -> None:
        while True:
            time.sleep(SEND_EVERY)
            if not self._unsent:
                self._sending = False
                # Look again, in case a handler added progress just before the flag was cleared.
                if not self._unsent:
                    return
                self._sending = True
            for job_id in list(self._unsent):
                self.flush(job_id)
