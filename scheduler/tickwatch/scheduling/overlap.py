"""Decide what becomes of the ticks that fall while their task has an unfinished job."""

from typing import NamedTuple

from tickwatch.clock import Instant
from tickwatch.models import Options
from tickwatch.repository.records import Line
from tickwatch.scheduling.schedule import Schedule


class Overlap(NamedTuple):
    """The ticks that become jobs, and those that are skipped because of the job `in_the_way`."""

    run: list[Instant]
    skipped: list[Instant]
    in_the_way: int | None = None
    replaces: bool = False
    held_up: bool = False


def decide_overlap(ticks: list[Instant], line: Line | None, options: Options, schedule: Schedule) -> Overlap:
    if line is None:
        return Overlap(ticks, [])
    if not options.without_overlapping:
        # Only backfilled jobs stand in such a task's line, and they hold up its ticks by having their concurrency key.
        return Overlap(ticks, [], held_up=line.first is None)
    if line.first is None or line.backfill_running or _is_making_up_time(ticks[-1], line, schedule):
        return Overlap(ticks, [], held_up=True)
    if options.on_overlap == "replace":
        return Overlap(ticks[-1:], ticks[:-1], line.first, replaces=True)
    if options.on_overlap == "queue" and line.waiting is None:
        return Overlap(ticks[:1], ticks[1:], line.first)
    return Overlap([], ticks, line.first)


def _is_making_up_time(tick: Instant, line: Line, schedule: Schedule) -> bool:
    """Say whether the job in the way is there only because a backfill held it up.

    That is so while it, and the job before it, have taken less than the time between two ticks. A task whose own runs
    take longer would have met its overlap rule without any backfill, and its line would never get shorter.
    """
    if line.moved_at is None or (previous := schedule.previous(tick - 1)) is None:
        return False
    return max(tick - line.moved_at, line.last_duration) < tick - previous
