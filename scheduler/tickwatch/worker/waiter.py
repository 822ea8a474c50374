"""Wait on many descriptors at once, and call back for those that are ready."""

import os
import selectors
from collections.abc import Callable
from contextlib import suppress

# Is given the time, and returns whether the descriptor is still to be watched.
Callback = Callable[[float], bool]
Found = list[tuple[selectors.SelectorKey, int]]


def write_some(descriptor: int, unsent: bytearray) -> bool:
    """Write and remove what a non-blocking descriptor will take, and say whether any is left."""
    try:
        del unsent[: os.write(descriptor, unsent)]
    except BlockingIOError:
        pass
    except ConnectionError:
        unsent.clear()
    return bool(unsent)


class Waiter:
    def __init__(self) -> None:
        self._selector = selectors.DefaultSelector()
        self._wakeup, self._alarm = os.pipe()
        os.set_blocking(self._alarm, False)
        self.watch(self._wakeup, lambda _: bool(os.read(self._wakeup, 4096)))

    def watch(self, descriptor: int, callback: Callback, event: int = selectors.EVENT_READ) -> None:
        if descriptor not in self._selector.get_map():
            self._selector.register(descriptor, event, callback)

    def forget(self, *descriptors: int) -> None:
        for descriptor in descriptors:
            with suppress(KeyError, ValueError):
                self._selector.unregister(descriptor)

    def wait(self, seconds: float) -> Found:
        return self._selector.select(seconds)

    def call_back(self, found: Found, now: float) -> None:
        watched = self._selector.get_map()
        for key, _ in found:
            # A callback may close any descriptor, and its number may then be used again.
            if watched.get(key.fd) is key and not key.data(now) and watched.get(key.fd) is key:
                self.forget(key.fd)

    def wake(self) -> None:
        with suppress(OSError):
            os.write(self._alarm, b"\0")

    def close(self) -> None:
        self._selector.close()
        os.close(self._wakeup)
        os.close(self._alarm)
        self._alarm = -1
