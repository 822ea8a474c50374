"""Know what is due, with as few looks at the database as will do."""

import time
from math import inf

from tickwatch.clock import SECOND
from tickwatch.jobs.expiry import expire_due
from tickwatch.repository import Hint, ScheduleRepository
from tickwatch.repository.records import Lane, Outlook
from tickwatch.runtime.bus import Events

# While claims come back full and no hint arrives, an outlook this recent is used again.
FRESH = 0.25
# How often to ask whether a blocked job's turn has come, unless an exclusive job has just ended here.
UNBLOCK_EVERY = 0.1

# How often to look for concurrency keys that were left stuck. Nothing in normal running depends on it.
SWEEP_EVERY = 1.0

# How long to leave a job whose time has come while it is locked, as by a caller's open transaction that joined it.
LOCKED_PAUSE = 0.02

_NOTHING = Outlook(0, [], None, False, False)


class DueLanes:
    def __init__(self, repository: ScheduleRepository, events: Events) -> None:
        self._events = events
        self._repository = repository
        self._outlook = _NOTHING
        self.looked_at = self._hinted_at = self._fresh_until = self._unblock_at = self._sweep_at = -inf
        self._hinted: Hint = None
        # Whether the outlook still holds: the last claim got all that it asked for or that limits allow.
        self.reusable = False
        # When the next dated job falls due or the next job expires, on the monotonic clock.
        self.change_at = inf

    def hint(self, lanes: list[Hint]) -> None:
        self._hinted = lanes[0] if len(lanes) == 1 else None
        self._hinted_at = time.monotonic()

    def guess(self) -> Outlook:
        """Return an outlook with only the lane that the last hint named, once."""
        hinted, self._hinted = self._hinted, None
        return _NOTHING if hinted is None else Outlook(0, [Lane(*hinted, 0, 0, 0, None, False)], None, False, False)

    def outdate(self) -> None:
        """Note that a job has ended in a way that may have made others due."""
        self.reusable, self._unblock_at = False, -inf

    def look(self, now: float, thorough: bool) -> Outlook:
        if self.reusable and self._hinted_at < self.looked_at and now < self._fresh_until:
            return self._outlook
        claims = self._repository.claims
        outlook = claims.outlook()
        changed = expire_due(self._repository, self._events, outlook)
        if outlook.held and now >= self._sweep_at:
            self._sweep_at = now + SWEEP_EVERY
            changed += claims.sweep()
        matured = outlook.next_run_at is not None and outlook.next_run_at <= outlook.now
        if matured or (outlook.blocked and (thorough or now >= self._unblock_at)):
            self._unblock_at = now + UNBLOCK_EVERY
            changed += claims.promote()
        if changed:
            outlook = claims.outlook()
        self._outlook, self.looked_at = outlook, now
        changes = [at for at in (outlook.next_run_at, outlook.next_expiry) if at is not None]
        self.change_at = now + (min(changes, default=inf) - outlook.now) / SECOND
        if self.change_at <= now and not changed:
            self.change_at = now + LOCKED_PAUSE
        self._fresh_until = min(now + (UNBLOCK_EVERY if outlook.blocked else FRESH), self.change_at)
        return outlook
