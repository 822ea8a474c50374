"""Match lines with the tasks that release 0.1 stored for them.

Such a task records no command. It has only its program, its rank among that program's commands, its schedule and its
line number, and the file may have been edited since. A line gets a task if that evidence allows no other. A line that
could be a disabled task is in doubt.
"""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from itertools import combinations
from math import comb
from typing import NamedTuple

from tickwatch.models import TaskInfo
from tickwatch_service.crontab.entries import Entry
from tickwatch_service.crontab.known import WRAPPERS
from tickwatch_service.crontab.matching import Matches
from tickwatch_service.crontab.released_names import released_name, released_order

_DESCRIPTION = re.compile(r"(?:At each start: )?(?P<file>.+), line (?P<line>\d+)")
# With more ways than this to have inserted lines, the file is too changed for their order to tell anything.
_MOST_ALIGNMENTS = 2_000


class _Seen(NamedTuple):
    """What a line and a stored task have in common. They sort by their place."""

    place: tuple[str, int]
    schedule: str
    rank: int
    key: int  # The line's index, or the task's.


Pairs = list[tuple[_Seen, _Seen]]


def file_of(task: TaskInfo) -> str | None:
    """Return the name of the crontab that the task came from, if it came from one."""
    place = _DESCRIPTION.fullmatch(task.description) if task.runner == "shell" else None
    return place["file"] if place else None


def match_released(entries: Mapping[int, Entry], tasks: Iterable[TaskInfo]) -> Matches:
    """Both arguments hold only what the ledger does not know."""
    stored = [task for task in tasks if file_of(task)]
    if not stored:
        return Matches()
    by_name = {task.name: task for task in stored}
    found = Matches({index: entry.chosen_name for index, entry in entries.items() if entry.chosen_name in by_name})
    lines: dict[str, list[int]] = defaultdict(list)
    for index in sorted(entries.keys() - found.names.keys(), key=lambda index: released_order(entries[index])):
        lines[released_name(entries[index])].append(index)
    unclaimed = by_name.keys() - found.names.values()
    groups: dict[str, list[_Seen]] = defaultdict(list)
    for key, task in enumerate(stored):
        if task.name in unclaimed:
            base, _, number = task.name.rpartition(":")
            numbered = number.isdigit() and task.name not in lines
            groups[base if numbered else task.name].append(_seen_task(task, int(number) if numbered else 0, key))
    now = {
        base: sorted(_seen_line(entries[index], rank, index) for rank, index in enumerate(indexes))
        for base, indexes in lines.items()
    }
    anchors = sorted(seen[0].place for base, seen in now.items() if _has_not_moved(seen, groups[base]))
    for base, namesakes in now.items():
        _match_group(namesakes, sorted(groups[base]), anchors, stored, found)
    claimed = set(found.names.values())
    free = {index: entry for index, entry in entries.items() if index not in found.names}
    for base, group in groups.items():
        for seen in group:
            if _is_off(info := stored[seen.key]) and info.name not in claimed:
                suspects = (index for index, entry in free.items() if _may_have_been(entry, base, seen))
                found.doubts |= dict.fromkeys(suspects, info.name)
    return found


def _may_have_been(entry: Entry, name: str, task: _Seen) -> bool:
    """Say whether an edit could have given this line another name, by adding or removing a wrapper or a comment."""
    line, program = _seen_line(entry, 0, 0), name.rpartition(":")[2]
    # Without a number, the name may have been one that a comment chose.
    was_chosen = task.rank == 0 and line.place[0] == task.place[0] and 0 <= task.place[1] - entry.line <= 1
    return line.schedule == task.schedule and (program in entry.command or program in WRAPPERS or was_chosen)


def _has_not_moved(now: list[_Seen], before: list[_Seen]) -> bool:
    return len(now) == len(before) == 1 and now[0][:2] == before[0][:2]


def _match_group(
    now: list[_Seen], group: list[_Seen], anchors: list[tuple[str, int]], stored: list[TaskInfo], found: Matches
) -> None:
    """`anchors` are the places of lines that have not moved, so nothing was inserted above them."""
    before = [task for task in group if not stored[task.key].retired]
    below = bisect_right(anchors, before[-1].place) if before else len(anchors)
    pairs = _aligned([line for line in now if below == len(anchors) or line.place < anchors[below]], before)
    unmoved = len(pairs) == len(before) and all(line.place == task.place for line, task in pairs)
    if not unmoved:
        pairs = max(pairs, _by_schedule(now, before), key=len)
    # A line that was commented out at the upgrade has a retired task.
    retired = {(task.place, task.schedule): task for task in group if stored[task.key].retired}
    paired = {line.key for line, _ in pairs}
    back = [(line, task) for line in now if line.key not in paired and (task := retired.get(line[:2]))]
    found.names.update({line.key: stored[task.key].name for line, task in pairs + (back if len(now) == 1 else [])})
    taken = {task.key for _, task in pairs}
    for task in group:
        info = stored[task.key]
        if info.enabled or (unmoved and not info.retired):
            continue
        for line in now:
            same, free = line.schedule == task.schedule, line.key not in paired
            if (same and free) if info.retired else (same or (free and task.key not in taken)):
                found.doubts[line.key] = info.name


def _aligned(now: list[_Seen], before: list[_Seen]) -> Pairs:
    """Return the pairs that hold in every way in which the lines could be the old ones with some inserted."""
    if comb(len(now), len(before)) > _MOST_ALIGNMENTS:
        return []
    ways = (list(zip(lines, before, strict=True)) for lines in combinations(now, len(before)))
    fitting = [set(way) for way in ways if all(a.schedule == b.schedule for a, b in way) and _keeps_ranks(way)]
    return sorted(set.intersection(*fitting)) if fitting else []


def _by_schedule(now: list[_Seen], before: list[_Seen]) -> Pairs:
    """Pair those that are alone with their schedule, and then the last two, if just one was rescheduled."""
    lines, tasks = Counter(line.schedule for line in now), Counter(task.schedule for task in before)
    alone = {task.schedule: task for task in before if lines[task.schedule] == tasks[task.schedule] == 1}
    pairs = [(line, alone[line.schedule]) for line in now if line.schedule in alone]
    if not _keeps_ranks(pairs):
        return []
    left = [line for line in now if line.schedule not in alone], [task for task in before if task.schedule not in alone]
    whole = [*pairs, *zip(*left, strict=False)]
    rescheduled = len(now) == len(before) == len(pairs) + 1 and (not pairs or left[0][0].place == left[1][0].place)
    return whole if rescheduled and _keeps_ranks(whole) else pairs


def _keeps_ranks(pairs: Pairs) -> bool:
    ranks = [line.rank for line, _ in sorted(pairs, key=lambda pair: pair[1].rank)]
    return ranks == sorted(ranks)


def _seen_line(entry: Entry, rank: int, index: int) -> _Seen:
    return _Seen((entry.file.name, entry.line), "@reboot" if entry.reboot else entry.schedule, rank, index)


def _seen_task(task: TaskInfo, rank: int, key: int) -> _Seen:
    place = _DESCRIPTION.fullmatch(task.description)
    assert place
    return _Seen((place["file"], int(place["line"])), task.cron or "@reboot", rank, key)


def _is_off(task: TaskInfo) -> bool:
    return not task.enabled and not task.retired
