"""The fleet's record of alerts: which are firing, and what there is to tell targets.

It is one note, so a single compare-and-set decides that an alert fires and queues it for delivery.
"""

from collections import Counter

from msgspec import Struct
from msgspec.structs import replace

from tickwatch.clock import SECOND, Instant, to_datetime
from tickwatch_health.alerts.alert import Alert, Kind

JOURNAL = "alerts/journal"
# How many tasks may have an alert of one kind to themselves, at once or within `QUIET_PERIOD`.
NAMED_PER_HANDLER = 5
NAMED_PER_KIND = 20
# A flood, or a problem that has come back within this time, is over only after this long without a sign of it.
QUIET_PERIOD = 600 * SECOND
# How much of the log is kept for a target that is down. Alerts that are still firing are always kept.
KEPT_ENTRIES = 200
KEPT_FOR = 86400 * SECOND


class Entry(Struct, frozen=True):
    """An alert's firing or resolution, made `at` a time. `seen` is when its problem last showed."""

    number: int
    at: Instant
    seen: Instant
    alert: Alert
    relapse: bool = False

    def no_later_than(self, now: Instant) -> "Entry":
        moment, alert = to_datetime(now), self.alert
        alert = replace(
            alert, since=min(alert.since, moment), resolved_at=alert.resolved_at and min(alert.resolved_at, moment)
        )
        return replace(self, at=min(self.at, now), seen=min(self.seen, now), alert=alert)


class Journal(Struct):
    firing: dict[str, Entry] = {}
    log: list[Entry] = []
    number: int = 0
    # How far history and skips have been read.
    read_until: Instant = 0
    skips_mark: int = 0
    next_skips_mark: int = 0

    def record(self, alert: Alert, seen: Instant, now: Instant) -> None:
        """Fire or resolve an alert."""
        self.number += 1
        relapse = any(e.alert.resolved_at and now - e.at < QUIET_PERIOD and e.alert.id == alert.id for e in self.log)
        entry = Entry(self.number, now, seen, alert, relapse)
        self.log = [each for each in [*self.log, entry][-KEPT_ENTRIES:] if now - each.at < KEPT_FOR]
        if alert.resolved_at:
            del self.firing[alert.id]
        else:
            self.firing[alert.id] = entry

    def resolve(self, entry: Entry, now: Instant) -> None:
        self.record(replace(entry.alert, resolved_at=to_datetime(now)), entry.seen, now)

    def see(self, entry: Entry, seen: Instant) -> None:
        """Note that a firing alert's problem has shown again."""
        self.firing[entry.alert.id] = replace(entry, seen=max(seen, self.firing[entry.alert.id].seen))

    def rewind(self, now: Instant) -> None:
        """Follow a clock that was fast and has been put right. The ticks that it jumped over were never missed."""
        false = [key for key, entry in self.firing.items() if entry.alert.kind == "missed" and entry.seen > now]
        self.log = [entry.no_later_than(now) for entry in self.log]
        self.firing = {key: entry.no_later_than(now) for key, entry in self.firing.items()}
        for key in false:
            self.resolve(self.firing[key], now)

    def entries(self) -> list[Entry]:
        """Return all that a target could be told, in order."""
        by_number = {entry.number: entry for entry in (*self.log, *self.firing.values())}
        return [by_number[number] for number in sorted(by_number)]


class Quota:
    """Decides which alert of one kind covers a task: its own, its handler's, or the one for all the rest."""

    def __init__(self, journal: Journal, kind: Kind, now: Instant) -> None:
        entries = [entry for entry in journal.entries() if entry.alert.kind == kind]
        self._latest = {(entry.alert.task, entry.alert.handler): entry for entry in entries}
        counted = {key for key, e in self._latest.items() if not e.alert.resolved_at or now - e.at < QUIET_PERIOD}
        rest = self._latest.get((None, None))
        self.is_flooded = rest is not None and not rest.alert.resolved_at
        self._named = {key for key in counted if key != (None, None)}
        self._per_handler = Counter(handler for task, handler in self._named if task)

    def is_news(self, task: str | None, handler: str | None, seen: Instant) -> bool:
        """Say whether this trouble is newer than its alert. Successive reads overlap, so they repeat findings."""
        known = self._latest.get((task, handler))
        return known is None or seen > known.seen

    def cover(self, task: str, handler: str) -> tuple[str | None, str | None]:
        own = (task, handler) in self._named or self._per_handler[handler] < NAMED_PER_HANDLER
        key = (task if own else None, handler)
        if key not in self._named:
            if len(self._named) >= NAMED_PER_KIND:
                return None, None
            self._named.add(key)
            self._per_handler[handler] += own
        return key
