"""Whether this process can write to the database. One that answers reads may still store nothing."""

import logging
import time
from concurrent.futures import wait
from math import inf

from tickwatch import Scheduler
from tickwatch.clock import format_duration
from tickwatch.runtime.redaction import redact
from tickwatch_health.causes import WORDS, describe_failure
from tickwatch_health.single_flight import Call, SingleFlight
from tickwatch_health.thresholds import Thresholds

logger = logging.getLogger("tickwatch")

PROBE_EVERY = 2.0
# A write that was committed this recently is proof enough, so nobody waits for the next.
PROOF_LASTS = 8.0
# On a full disk small writes can succeed while real ones fail, so any write refused this recently counts.
FULL_FOR = 10.0
# For this long after a lock was seen, a write that hangs is blamed on it.
LOCKED_FOR = 10.0
# When a write has waited this long, the server is asked about locks, and given a moment to answer.
LOOK_AFTER, LOOK_FOR = 0.25, 0.2

_REFUSED = "The database refuses writes. The log has the details."


class WriteProbe:
    """`problem` is the verdict. Call `start` and wait for `patience` seconds before reading it."""

    def __init__(self, app: Scheduler) -> None:
        self._app = app
        self._calls = SingleFlight("health-write", self._probe)
        self._looks = SingleFlight("health-locks", app.storage.look_for_lock)
        self._committed_at = -inf
        self._trying_since: float | None = None
        self._refusal: str | None = None

    def start(self, fresh: bool = False) -> Call[None]:
        return self._calls.start(0.0 if fresh else PROBE_EVERY)

    def patience(self, call: Call[None], timeout: float, fresh: bool = False) -> float:
        """Return the seconds to wait for a probe. No wait is needed if a write was committed lately."""
        proven = not fresh and time.monotonic() - self._committed_at < PROOF_LASTS
        return 0.0 if proven or call.done() else call.time_left(timeout)

    def look_for_lock(self) -> None:
        """If a write hangs, give `known_cause` the chance to say why."""
        if self.failing_for() > LOOK_AFTER and not self._refusal:
            looking = self._looks.start(PROBE_EVERY)
            wait([looking], looking.time_left(LOOK_FOR))

    def failing_for(self) -> float:
        """Return the seconds for which this process has tried to write without success."""
        since = self._trying_since
        return 0.0 if since is None else time.monotonic() - since

    def problem(self, limits: Thresholds, others_write: bool = False) -> str | None:
        """Return words that are fit for an open route, or None if writes are being committed."""
        if refusal := self._refusal:
            return refusal
        # A process that has never written cannot wait to find out, unless heartbeats show that writes get through.
        known_good = others_write or self._committed_at > -inf
        if (waited := self.failing_for()) < (limits.write_delay if known_good else limits.timeout * 0.9):
            return None
        slow = f"The database has not committed a write for {format_duration(waited)}. Look for a lock or a slow disk."
        return self.known_cause() or slow

    def known_cause(self) -> str | None:
        """Say why writes are not getting through, if the database has said."""
        if self._refusal not in (None, _REFUSED):
            return self._refusal
        waiting = self.failing_for() > LOOK_AFTER and not self._refusal
        return WORDS["locked"] if waiting and self._app.storage.seconds_since("locked") < LOCKED_FOR else None

    def _probe(self) -> None:
        storage = self._app.storage
        self._trying_since = self._trying_since or time.monotonic()
        try:
            storage.probe()
        except Exception as error:
            # A program that only monitors may have been given a user that cannot write.
            if self._app.workers or storage.cause_of(error) != "denied":
                refusal = describe_failure(storage, error, _REFUSED)
                if refusal != self._refusal:
                    logger.warning("Health check repository: a write failed. %s", redact(str(error)))
                self._refusal = refusal
                return
        if storage.seconds_since("full") < FULL_FOR:
            self._refusal = WORDS["full"]
        else:
            self._committed_at, self._trying_since, self._refusal = time.monotonic(), None, None
