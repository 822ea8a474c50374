"""What other threads tell the claimer. They never touch its state."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from tickwatch.events import ExecutionEnded
from tickwatch.models import MAX_PRIORITY
from tickwatch.repository import Hint


class Hinted(NamedTuple):
    """These lanes may have new jobs."""

    lanes: list[Hint]


class Stored(NamedTuple):
    """Outcomes were stored, which may have made way for other jobs."""

    events: Sequence[ExecutionEnded]


class Scope(NamedTuple):
    """From now on, claim only for these handlers (None is all of them), and up to this priority."""

    handlers: Collection[str] | None = None
    max_priority: int = MAX_PRIORITY


class LookAgain(NamedTuple):
    """The pool has more room, or someone wants to know whether anything is due."""


Message = Hinted | Stored | Scope | LookAgain
