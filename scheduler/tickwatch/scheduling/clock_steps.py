"""Recognise steps of the storage's clock, and undo what a task's schedule did while that clock was fast."""

from typing import NamedTuple

from msgspec.structs import replace

from tickwatch.clock import SECOND, Instant
from tickwatch.errors import InvalidCronError
from tickwatch.models import SkipReason
from tickwatch.repository.records import ClockRecord, TaskChanges, TaskRow
from tickwatch.scheduling.schedule import Schedule

# A step back of up to this much is waited out, so that no tick is repeated.
SMALL_STEP = 180 * SECOND
# A clock that goes back over time in which schedulers were running may now be slow, where before it was right.
# It is believed once it has stayed so for this long, and never if it went back by more than a wrong zone explains.
CONFIRM_AFTER = 10 * SECOND
LARGEST_DOUBTFUL_STEP = 27 * 3600 * SECOND
# For this long after a gap, its length does not count towards the age of history.
GAP_DOUBTED_FOR = 3600 * SECOND


class SpanningSkip(NamedTuple):
    """A skip that began with real ticks, and went on into ticks that had not come."""

    first_tick: Instant
    reason: SkipReason
    job_id: int | None


def noted(record: ClockRecord, now: Instant) -> ClockRecord:
    """Add a reading of the clock to the record."""
    seen, behind = record.seen_at, record.behind_since
    if seen is not None and now > seen + SMALL_STEP:
        return ClockRecord(now, gap_from=seen, gap_until=now)
    if seen is None or now >= seen:
        return replace(record, seen_at=now, behind_since=None)
    if now >= seen - SMALL_STEP:
        # A repair that has just begun is seen through.
        return record if behind is not None and 0 <= now - behind < SMALL_STEP else replace(record, behind_since=None)
    if is_disbelieved(record, now):
        return replace(record, behind_since=None)
    return replace(record, behind_since=now if behind is None else min(behind, now))


def is_disbelieved(record: ClockRecord, now: Instant) -> bool:
    """Say whether the clock has gone back so far that it is taken to be wrong now, as when it restarts at 1970."""
    return (record.seen_at or now) - now > LARGEST_DOUBTFUL_STEP and not _in_gap(record, now)


def was_fast(record: ClockRecord, now: Instant) -> bool:
    """Say whether the clock is known to have been fast, and to have been put right."""
    behind = record.behind_since
    if behind is None or noted(record, now) != record:
        return False
    return _in_gap(record, behind) or now - behind >= CONFIRM_AFTER


def doubted_seconds(record: ClockRecord, now: Instant) -> float:
    """Return how far the clock may have jumped ahead lately."""
    record = noted(record, now)
    if record.gap_from is None or record.gap_until is None or now - record.gap_until > GAP_DOUBTED_FOR:
        return 0.0
    return (record.gap_until - record.gap_from) / SECOND


def rewind(task: TaskRow, spanning: SpanningSkip | None, real: Instant) -> TaskChanges:
    """Bring a task's cursor back to the time `real`. The changes hold whatever replaces the skip `spanning`."""
    try:
        schedule = Schedule(task.name, task.options)
    except InvalidCronError:
        return TaskChanges()
    cursors, skips = [task.next_tick, schedule.next(real)], []
    if spanning:
        first = spanning.first_tick
        if spanning.reason == "missed" and first > (task.scheduled_since or 0):
            # These ticks were passed over for later ones that had not come, so they are planned again.
            cursors.append(first)
        else:
            skips = schedule.skip(first, real, spanning.reason, spanning.job_id)
    cursor = min((tick for tick in cursors if tick is not None), default=None)
    rewound = replace(
        task,
        next_tick=cursor,
        due_at=schedule.due_at(cursor) if task.disabled_at is None and task.retired_at is None else None,
        **{
            name: real for name in ("scheduled_since", "disabled_at", "retired_at") if (getattr(task, name) or 0) > real
        },
    )
    return TaskChanges(save=[] if rewound == task else [rewound], skips=skips)


def _in_gap(record: ClockRecord, now: Instant) -> bool:
    if record.gap_from is None or record.gap_until is None:
        return False
    return record.gap_from - SMALL_STEP <= now < record.gap_until
