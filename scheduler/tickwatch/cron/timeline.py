"""An expression's wall times placed in a zone, by the daylight-saving rules of Debian's cron.

A wildcard minute or hour ticks whenever the clock shows a matching time. A fixed time ticks when the clock first
reaches or passes it: at the jump if it is skipped, and only on the first pass if it is repeated.
"""

from zoneinfo import ZoneInfo

from tickwatch.cron.fields import Fields
from tickwatch.cron.wall import DAY, WallTimes
from tickwatch.cron.zones import Span, spans

# The rarest dates, such as a Monday 29 February, come at most 40 years apart.
HORIZON = 41 * 366 * DAY


class Timeline:
    """Takes and returns instants, as whole seconds since the epoch."""

    def __init__(self, fields: Fields, zone: ZoneInfo) -> None:
        self.fields = fields
        self.zone = zone
        self._wall = WallTimes(fields)

    def next(self, after: int) -> int | None:
        for span in spans(self.zone, after + 1, after + HORIZON):
            if self._skipped(span) is not None:
                return span.start
            if (wall := self._wall.find(*self._shown(span))) is not None:
                return wall - span.offset
        return None

    def previous(self, until: int) -> int | None:
        for span in spans(self.zone, until - HORIZON, until + 1, backwards=True):
            if (wall := self._wall.find(*self._shown(span), last=True)) is not None:
                return wall - span.offset
            if self._skipped(span) is not None:
                return span.start
        return None

    def count(self, after: int, until: int) -> int:
        return sum(
            self._wall.count(*self._shown(span)) + (self._skipped(span) is not None)
            for span in spans(self.zone, after + 1, until + 1)
        )

    def moved_from(self, tick: int) -> int | None:
        return next(map(self._skipped, spans(self.zone, tick, tick + 1)), None)

    def _shown(self, span: Span) -> tuple[int, int]:
        """Return the interval of wall times in the span that can tick."""
        start = max(span.start, span.changed_at - span.jump) if self.fields.fixed_time else span.start
        return min(start, span.stop) + span.offset, span.stop + span.offset

    def _skipped(self, span: Span) -> int | None:
        """Return the wall time that was jumped over, if that alone puts a tick at the span's start."""
        if not (self.fields.fixed_time and span.jump > 0 and span.start == span.changed_at):
            return None
        landing = span.start + span.offset
        if self._wall.count(landing, landing + 1):
            return None
        return self._wall.find(landing - span.jump, landing)
