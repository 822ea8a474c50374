"""Keep the real starts of async jobs within their rate limits.

The database counts a start when the job is claimed. A busy loop starts the job later, and so closer to the next ones.
"""

from collections import defaultdict, deque

from tickwatch.scheduling.rates import parse_rate
from tickwatch.worker.pool.assignment import Assignment

# A start may be late by this many seconds without holding up others: the pool cannot see starts more exactly.
TOLERANCE = 0.05
# Until a job starts, the pool keeps moving its `began` up to the present. One that is this old has stopped moving.
SETTLED_AFTER = 0.25


class RateGate:
    def __init__(self) -> None:
        self._sent: dict[str, deque[Assignment]] = defaultdict(deque)
        self._starts: dict[str, deque[float]] = defaultdict(deque)

    def admits(self, job: Assignment, now: float) -> bool:
        """Say whether the job may be sent to a child now, and if so count it."""
        if not (limit := job.handler.options.rate_limit):
            return True
        rate, sent, starts = parse_rate(limit), self._sent[job.handler.name], self._starts[job.handler.name]
        while sent and (began := sent[0].began) is not None and now - began > min(SETTLED_AFTER, rate.seconds / 2):
            starts.append(began)
            sent.popleft()
        while starts and starts[0] + rate.seconds - TOLERANCE <= now:
            starts.popleft()
        if admitted := len(sent) + len(starts) < rate.count:
            sent.append(job)
        return admitted

    def forget(self, job: Assignment) -> None:
        """Stop counting a job that was sent and never started."""
        if job in (sent := self._sent.get(job.handler.name, deque())):
            sent.remove(job)
