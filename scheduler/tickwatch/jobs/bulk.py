"""Cancel or retry many jobs: first fix which they are, then change those and no others, a set at a time."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from msgspec import Struct

from tickwatch.clock import to_datetime, to_instant
from tickwatch.errors import InvalidArgumentError
from tickwatch.events import TaskDispatched
from tickwatch.repository import ScheduleRepository
from tickwatch.runtime.bus import Events
from tickwatch.runtime.checks import is_id

# Jobs per transaction. Small enough that SQLite's only writer is never held for long.
BULK_BATCH = 1_000

Verb = Literal["cancel", "retry"]
Changeable = Literal["pending", "running", "failed", "cancelled"]
VERBS: dict[Changeable, Verb] = {"pending": "cancel", "running": "cancel", "failed": "retry", "cancelled": "retry"}


class Selection(Struct, frozen=True, kw_only=True):
    """The jobs that were in a `state` at one moment. `tasks` counts them, and `more` says that a limit cut them."""

    state: Changeable
    at: datetime
    ids: list[int]
    tasks: dict[str, int] = {}
    more: bool = False


class Changed(NamedTuple):
    """How many of a selection's jobs have been dealt with so far, and how many of those are changed."""

    seen: int
    changed: int


class BulkChanges:
    def __init__(self, repository: Callable[[], ScheduleRepository], events: Events) -> None:
        self._repository = repository
        self._events = events

    def select(self, state: Changeable, task: str | None, limit: int | None) -> Selection:
        if state not in VERBS:
            raise InvalidArgumentError(f"state must be one of {', '.join(VERBS)}. Got {state!r}.", "state")
        if limit is not None and not is_id(limit):
            raise InvalidArgumentError(f"limit must be a whole number from 1. Got {limit!r}.", "limit")
        found = self._repository().jobs.matching(state, task, limit and limit + 1)
        tasks = dict(Counter(name for _, name in found[:limit]))
        ids, at = sorted(job_id for job_id, _ in found[:limit]), to_datetime(self._repository().now())
        return Selection(state=state, at=at, ids=ids, tasks=tasks, more=len(found) > len(ids))

    def steps(self, verb: Verb, selection: Selection) -> Iterator[Changed]:
        check_verb(verb, selection.state)
        if not all(map(is_id, selection.ids)):
            raise InvalidArgumentError("ids must be the ids of jobs, which are whole numbers from 1.", "ids")
        ids, changed = sorted(set(selection.ids)), 0
        for start in range(0, len(ids), BULK_BATCH):
            some = ids[start : start + BULK_BATCH]
            changed += self._cancel(some, selection) if verb == "cancel" else self._retry(some, selection)
            yield Changed(start + len(some), changed)

    def _cancel(self, ids: Sequence[int], selection: Selection) -> int:
        # Whoever confirmed pending jobs was not told that work in progress would be stopped.
        return self._repository().jobs.cancel_many(ids, running_too=selection.state == "running")

    def _retry(self, ids: Sequence[int], selection: Selection) -> int:
        count, retried = self._repository().jobs.retry_many(ids, to_instant(selection.at, "at"))
        self._events.publish([TaskDispatched(*job) for job in retried])
        return count


def check_verb(verb: Verb, state: str) -> None:
    states = [each for each, own in VERBS.items() if own == verb]
    if state not in states:
        raise InvalidArgumentError(f"To {verb} jobs, state must be {' or '.join(states)}. Got {state!r}.", "state")
