"""Fork the app's fork server from the worker's own process, and rid it of what belongs to the worker."""

import ctypes
import gc
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import suppress

from tickwatch.child.forkserver import SIGNALS, fork
from tickwatch.child.leftovers import Leftovers
from tickwatch.child.main import serve_imported
from tickwatch.child.randomness import Generators
from tickwatch.child.sources import Sources
from tickwatch.runtime.log_setup import ImportLogging
from tickwatch.runtime.signals import forget_exit_handler


class SharedImport:
    """Enter it before the import, and call `fork` inside it afterwards. The app meets what it would in a child."""

    def __enter__(self) -> "SharedImport":
        self._handlers = {number: signal.getsignal(number) for number in SIGNALS}
        self._streams = sys.stdout, sys.stderr
        self._leftovers, self._generators, self._logging = Leftovers(), Generators(), ImportLogging()
        # An app that found a terminal here would put colour codes in its jobs' logs.
        for stream in self._streams:
            vars(stream)["isatty"] = lambda: False
        return self

    def __exit__(self, *_: object) -> None:
        self._logging.return_to_command()
        for stream in self._streams:
            vars(stream).pop("isatty", None)

    def fork(self, sources: Callable[[], Sources]) -> tuple[socket.socket, int] | None:
        """Return the connection to the new fork server and its pid, unless the import cannot be shared."""
        self._generators.find()
        if self._leftovers.find():
            return None
        kept = sources()
        for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
            with suppress(AttributeError, OSError, ValueError):
                stream.flush()  # type: ignore[union-attr]
        # Left alone by the worker's collector too, the app's pages stay shared.
        gc.freeze()
        with suppress(OSError):
            ours, theirs = socket.socketpair()
            with ours, theirs:
                if (pid := fork()) == 0:
                    _exit_after(lambda: self._serve(ours, theirs.detach(), kept))
                return ours.dup(), pid
        return None

    def _serve(self, workers_end: socket.socket, descriptor: int, sources: Sources) -> None:
        # Out of reach of Ctrl-C, which is for the worker to handle.
        os.setsid()
        workers_end.close()
        # The worker's descriptors are replaced, not closed, since objects here still have their numbers.
        older = self._leftovers.older_descriptors()
        with open(os.devnull, "r+b", buffering=0) as nothing:
            for number in set(older) - {2}:
                os.dup2(nothing.fileno(), number, inheritable=number < 2)
        for number, handler in self._handlers.items():
            if signal.getsignal(number) == handler:
                signal.signal(number, signal.SIG_DFL)
        forget_exit_handler()
        if sys.stdout is sys.__stderr__:
            # A command that prints JSON has sent all else there.
            sys.stdout = sys.__stdout__
        self._logging.leave_to_app()
        sources.install()
        serve_imported(descriptor, self._generators)


def _exit_after(work: Callable[[], None]) -> None:
    """End as a program does, with its threads joined and its exit handlers run, but never return to the caller."""
    status = 1
    try:
        work()
        status = 0
    except SystemExit as error:
        status = error.code if isinstance(error.code, int) else int(error.code is not None)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        ctypes.pythonapi.Py_Exit(status)
