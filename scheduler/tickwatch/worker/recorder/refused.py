"""Outcomes that the store refuses even on their own."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from math import inf

import msgspec
from msgspec.structs import replace

from tickwatch.errors import StorageError
from tickwatch.events import ExecutionEnded, SchedulerFailed, TaskFailed
from tickwatch.models import ErrorInfo
from tickwatch.repository import ScheduleRepository
from tickwatch.repository.records import LEASE, Outcome
from tickwatch.repository.refusals import BAD_ROW
from tickwatch.runtime.bus import Events

# Often enough to keep the jobs' leases, so that no job runs again only because its outcome is not stored yet.
RETRY_AFTER = LEASE / 3
# The most that are tried in one round, so that other outcomes are not held up.
ROUND = 20

Stored = tuple[list[ExecutionEnded], list[TaskFailed]]
Record = Callable[[Sequence[Outcome]], Stored]

_NOTE = "[not stored] The database refused this attempt's result, error or log."


class RefusedOutcomes:
    """Keeps them aside, tries them again for as long as the worker runs, and reports each round that fails."""

    def __init__(self, repository: ScheduleRepository, events: Events, record: Record) -> None:
        self._repository = repository
        self._events = events
        self._record = record
        self._outcomes: list[Outcome] = []
        self._due_at = inf

    def __len__(self) -> int:
        return len(self._outcomes)

    @property
    def due_in(self) -> float:
        return self._due_at - time.monotonic()

    def claims(self) -> list[tuple[int, int]]:
        return [(outcome.claim.id, outcome.claim.token) for outcome in self._outcomes]

    def add(self, outcome: Outcome, error: Exception) -> Stored:
        """Store the outcome without its texts if they are what is refused, or else keep it."""
        with suppress(*BAD_ROW):
            stored = self._record([_without_texts(outcome)])
            self._report(outcome, "was stored without its result, error and log", error)
            return stored
        return self._keep(outcome, error)

    def _keep(self, outcome: Outcome, error: Exception) -> Stored:
        self._outcomes.append(outcome)
        self._due_at = min(self._due_at, time.monotonic() + RETRY_AFTER)
        self._report(outcome, f"cannot be stored, and is tried again every {RETRY_AFTER:.0f} s", error)
        return [], []

    def retry(self) -> Stored:
        self._repository.leases.renew(self.claims())
        executed, failed = [], []
        for outcome in self._outcomes[:ROUND]:
            try:
                stored = self._record([outcome])
            except BAD_ROW as error:
                # Its texts were not the cause, so they are not given up now.
                stored = self._keep(outcome, error)
            del self._outcomes[0]
            executed += stored[0]
            failed += stored[1]
        self._due_at = time.monotonic() + RETRY_AFTER if self._outcomes else inf
        return executed, failed

    def _report(self, outcome: Outcome, what: str, cause: Exception) -> None:
        error = StorageError(f"The outcome of job {outcome.claim.id} ({outcome.claim.task}) {what}. {cause}")
        self._events.publish([SchedulerFailed("outcomes", 0.0, error)])


def _without_texts(outcome: Outcome) -> Outcome:
    result = outcome.result and msgspec.json.encode(_NOTE).decode()
    return replace(outcome, result=result, error=outcome.error and ErrorInfo(outcome.status, _NOTE), log=_NOTE)


def record_each(record: Record, outcomes: Sequence[Outcome], events: Events) -> list[TaskFailed]:
    """Store the losses that the reaper found. It finds again any that are refused, once their leases run out."""
    try:
        return record(outcomes)[1]
    except BAD_ROW as error:
        if len(outcomes) == 1:
            problem = StorageError(f"The loss of job {outcomes[0].claim.id} cannot be stored. {error}")
            events.publish([SchedulerFailed("reaper", 0.0, problem)])
            return []
    half = len(outcomes) // 2
    return record_each(record, outcomes[:half], events) + record_each(record, outcomes[half:], events)
