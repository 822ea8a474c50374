"""SIGTERM and Ctrl-C, from the program's first line to its last."""

import atexit
import os
import signal
from collections.abc import Callable

_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def hold() -> None:
    """Keep signals waiting until a command says what they mean."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    # As it shuts down, Python resets handlers, and a late signal would replace the exit status.
    atexit.register(lambda: [signal.signal(number, signal.SIG_IGN) for number in _SIGNALS])


def exit_on_signal(status: int | None = None) -> None:
    """End at once, for while no job is running. Raising instead could be swallowed by the import in progress."""
    for number in _SIGNALS:
        signal.signal(number, lambda number, _: os._exit(128 + number if status is None else status))
    release()


def release() -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)


class StopRequests:
    """Counts signals from now on. The handler takes no lock, since the interrupted code may hold any."""

    def __init__(self, on_signal: Callable[[], None]) -> None:
        self.count = 0
        self._on_signal = on_signal
        for number in _SIGNALS:
            signal.signal(number, self._note)

    def _note(self, *_: object) -> None:
        self.count += 1
        self._on_signal()
