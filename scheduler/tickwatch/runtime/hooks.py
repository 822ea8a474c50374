"""Where tracing and other observers join in an app's work."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

from tickwatch.repository.records import Claim, NewJob

# A hook is given a `NewJob` or a `Claim`, and the packages above the core import those from here.
__all__ = ["AroundEnqueue", "Claim", "Hooks", "NewJob"]

AroundEnqueue = Callable[[NewJob], AbstractContextManager[str | None]]


@dataclass
class Hooks:
    """Each list is entered in order, so the first hook is the outermost."""

    # Entered while a job is stored. The text that the innermost one gives is stored as the job's `trace`.
    around_enqueue: list[AroundEnqueue] = field(default_factory=list)
    # Import paths of functions that take a `Claim` and return a context manager. A child calls the handler inside it.
    around_attempt: list[str] = field(default_factory=list)
