"""Cancel the jobs that have not started in time, and announce it."""

from msgspec.structs import astuple

from tickwatch.events import TaskExpired
from tickwatch.repository import ScheduleRepository
from tickwatch.repository.records import Outlook
from tickwatch.runtime.bus import Events

# Few enough not to hold up claims, or SQLite's only writer, for long.
EXPIRE_BATCH = 2_000


def expire_due(repository: ScheduleRepository, events: Events, outlook: Outlook) -> int:
    """Expire one batch if the outlook shows any job whose time is up, and return how many were expired."""
    if outlook.next_expiry is None or outlook.next_expiry > outlook.now:
        return 0
    expired = repository.claims.expire(EXPIRE_BATCH)
    events.publish([TaskExpired(*astuple(job)) for job in expired])
    return len(expired)
