"""Lanes that have due jobs, but are not worth asking for them just now."""

from collections.abc import Sequence
from math import inf

from tickwatch.events import ExecutionEnded
from tickwatch.repository.records import AttemptKind
from tickwatch.worker.claiming.planner import Candidate

# How long a lane that a fleet-wide limit holds back is left alone, unless one of its jobs ends here.
LIMIT_COOLDOWN = 0.1
# Jobs on their last attempt after a loss start one by one, each when the last has ended or run for this long. One of
# them may be what kills the worker, and should not take the others with it.
SUSPECT_GAP = 1.0


class Cooldowns:
    def __init__(self) -> None:
        self._refused_at: dict[str, float] = {}
        self._stored_at: dict[str, float] = {}
        self._suspect: int | None = None
        self._next_suspect_at = -inf

    def refused(self, handler: str, asked_at: float) -> None:
        self._refused_at[handler] = asked_at

    def suspect_started(self, job_id: int, now: float) -> None:
        self._suspect, self._next_suspect_at = job_id, now + SUSPECT_GAP

    def stored(self, events: Sequence[ExecutionEnded], now: float) -> bool:
        """Take in stored outcomes, and say whether they may have ended a cooldown."""
        handlers = {event.handler for event in events}
        self._stored_at.update(dict.fromkeys(handlers, now))
        if self._suspect is not None and any(event.job_id == self._suspect for event in events):
            self._suspect, self._next_suspect_at = None, -inf
            return True
        return not handlers.isdisjoint(self._refused_at)

    def applies(self, candidate: Candidate, now: float) -> bool:
        if candidate.attempt_kind == AttemptKind.LAST_AFTER_LOSS and now < self._next_suspect_at:
            return True
        handler = candidate.lane.handler
        return self._refused_at.get(handler, -inf) > max(now - LIMIT_COOLDOWN, self._stored_at.get(handler, -inf))
