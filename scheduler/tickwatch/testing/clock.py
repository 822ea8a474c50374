"""The clock of a test."""

from datetime import UTC, datetime

from tickwatch.clock import SECOND, Duration, Instant, to_datetime, to_instant, to_seconds


class Clock:
    """A clock that stands still until it is advanced. Use it with `app.configure(clock=clock)`."""

    def __init__(self, start: datetime | None = None) -> None:
        self._now = to_instant(start or datetime.now(UTC), "start")

    def __call__(self) -> Instant:
        return self._now

    @property
    def now(self) -> datetime:
        return to_datetime(self._now)

    def advance(self, duration: Duration) -> None:
        self._now += round(to_seconds(duration, "duration") * SECOND)

    def set(self, moment: datetime) -> None:
        self._now = to_instant(moment, "moment")
