"""Waiting on a condition rather than for a fixed time."""

import time


def wait_until(condition, timeout=30, message=None):
    """Call `condition` until it returns something truthy, and return that.

    `message` says what was awaited. It may be a function, to report the state at the moment of giving up.
    """
    deadline = time.monotonic() + timeout
    pause = 0.005
    while not (value := condition()):
        if time.monotonic() >= deadline:
            awaited = message() if callable(message) else message or getattr(condition, "__qualname__", condition)
            raise AssertionError(f"Gave up after {timeout} s: {awaited} (last value: {value!r})")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.1)
    return value
