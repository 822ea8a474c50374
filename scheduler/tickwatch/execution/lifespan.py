"""Run an app's `on_child_start` and `on_child_stop` functions."""

import logging
from inspect import isawaitable

from tickwatch.execution.event_loop import EventLoop
from tickwatch.runtime.hooks import ChildHook, Hooks


def start(hooks: Hooks, loop: EventLoop) -> None:
    """The context variables that the functions set stay set in the caller's context, and so reach every job."""
    for function in hooks.child_start:
        _call(function, loop)


def stop(hooks: Hooks, loop: EventLoop) -> None:
    """The last to be added runs first, and one that raises does not keep the others from running."""
    for function in reversed(hooks.child_stop):
        try:
            _call(function, loop)
        except Exception:
            logging.getLogger("tickwatch").exception("An on_child_stop function failed.")


def _call(function: ChildHook, loop: EventLoop) -> None:
    if isawaitable(result := function()):
        loop.run(result)
