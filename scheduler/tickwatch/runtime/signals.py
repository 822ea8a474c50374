"""SIGTERM and Ctrl-C, for the `tickwatch` command and for a worker that runs in the foreground."""

import atexit
import os
import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
# The main thread sleeps at most this many seconds. Python runs handlers only on that thread, so a signal that the
# system delivers to another one is not handled until the main thread wakes.
SIGNAL_CHECK = 2.0

Handler = Callable[[int, FrameType | None], Any] | int | None


class StopRequests:
    """Counts stop signals from now until `close`. Created on any thread but the main one, it counts nothing.

    `on_signal` runs inside the signal handler, so it must take no lock: the interrupted code may be holding it.
    """

    def __init__(self, on_signal: Callable[[], None]) -> None:
        self.count = 0
        self._on_signal = on_signal
        self._previous = _install(self._handle) if threading.current_thread() is threading.main_thread() else {}

    def close(self) -> None:
        """Put back the handlers that were there before."""
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def _handle(self, *_: object) -> None:
        self.count += 1
        self._on_signal()


def exit_on_signal(status: int | None = None) -> None:
    """Make a stop signal end the process at once, with `status` or else the shell's usual 128 plus its number.

    Use it only while no job is running. It does not raise, because an import in progress could swallow the exception.
    """
    _install(lambda number, _: os._exit(128 + number if status is None else status))


def unblock_signals() -> None:
    """Deliver the stop signals that the command has blocked since its first line."""
    # Python resets handlers as it shuts down, so a late signal would replace the command's exit status.
    atexit.register(_install, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)


def forget_exit_handler() -> None:
    """In a process forked from the command, undo what `unblock_signals` arranged for the command's own exit."""
    atexit.unregister(_install)


def _install(handler: Handler) -> dict[signal.Signals, Handler]:
    """Handle both signals with `handler`, and return the handlers that it replaces."""
    return {number: signal.signal(number, handler) for number in STOP_SIGNALS}
