"""The ticks of a task, whether they come from `cron` or `every`."""

import zlib
from collections.abc import Iterator

import msgspec

from tickwatch.clock import SECOND, Instant, format_duration, to_datetime, to_instant
from tickwatch.cron import Cron
from tickwatch.models import Options, Origin, Skip, SkipReason
from tickwatch.repository.records import TaskRow
from tickwatch.scheduling.intervals import follows_local_time, interval_of


class Schedule:
    """Ticks between `start_at` and `end_at`, both included."""

    def __init__(self, task: str, options: Options) -> None:
        self._task = task
        self._cron = None if options.cron is None else Cron(options.cron, options.timezone)
        self._every = interval_of(options)
        self._start = to_instant(options.start_at) if options.start_at else 0
        self._end = to_instant(options.end_at) if options.end_at else None
        self.offset = round(options.jitter * SECOND * zlib.crc32(task.encode()) / 2**32)

    def next(self, after: Instant) -> Instant | None:
        after = max(after, self._start - 1)
        if self._cron:
            tick = to_instant(self._cron.next(to_datetime(after)))
        elif self._every:
            tick = self._every.tick(self._every.number(after) + 1)
        else:
            return None
        return None if self._end is not None and tick > self._end else tick

    def previous(self, until: Instant) -> Instant | None:
        """Return the latest tick at or before `until`."""
        if self._end is not None:
            until = min(until, self._end)
        if until < self._start:
            return None
        if self._cron:
            tick = to_instant(self._cron.previous(to_datetime(until)))
        elif self._every:
            tick = self._every.tick(self._every.number(until))
        else:
            return None
        return tick if tick >= self._start else None

    def between(self, first: Instant, until: Instant) -> Iterator[Instant]:
        """Yield the ticks from `first` to `until`, both included."""
        tick = self.next(first - 1)
        while tick is not None and tick <= until:
            yield tick
            tick = self.next(tick)

    def count(self, first: Instant, until: Instant) -> int:
        """Count the ticks from `first` to `until`, both included, without visiting them."""
        start, last = self.next(first - 1), self.previous(until)
        if start is None or last is None or last < start:
            return 0
        if self._every:
            return 1 + self._every.number(last) - self._every.number(start)
        return 1 + self._cron.count(to_datetime(start), to_datetime(last)) if self._cron else 0

    def skip(self, first: Instant, until: Instant, reason: SkipReason, job_id: int | None = None) -> list[Skip]:
        """Account for the ticks from `first` to `until`, both included, in one record, or none if there are none."""
        start, last = self.next(first - 1), self.previous(until)
        if start is None or last is None or last < start:
            return []
        first_tick, last_tick, count = to_datetime(start), to_datetime(last), self.count(start, last)
        return [
            Skip(task=self._task, reason=reason, first_tick=first_tick, last_tick=last_tick, count=count, job_id=job_id)
        ]

    def due_at(self, tick: Instant | None) -> Instant | None:
        return None if tick is None else tick + self.offset


def origin_of(task: TaskRow) -> Origin | None:
    return msgspec.json.decode(task.origin, type=Origin) if task.origin else None


def describe_schedule(options: Options, origin: Origin | None = None) -> str:
    if origin and options.cron is None:
        return "At each start" if origin.reboot else f"Never ({origin.schedule})"
    if options.cron is not None:
        words = Cron(options.cron, options.timezone).describe()
        return words if options.timezone == "UTC" else f"{words} ({options.timezone})"
    zone = f" ({options.timezone})" if follows_local_time(options) else ""
    return f"Every {format_duration(options.every)}{zone}" if options.every else "On demand"
