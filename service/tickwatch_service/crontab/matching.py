"""Find each crontab line among the lines that were read before. Nothing here looks at a line's position."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from tickwatch_service.crontab.ledger import Line, Record

# Lines with one command are told apart by as much else as has stayed the same, most telling first. Variables come
# before the schedule, since they can make one command do different things.
_LIKENESSES = [
    attrgetter("command", *others.split())
    for others in (
        "file variables schedule comment",
        "file variables schedule",
        "file variables comment",
        "file variables",
        "file schedule comment",
        "file schedule",
        "file comment",
        "file",
        "variables schedule",
        "schedule",
        "",
    )
]
_EDITED = attrgetter("outline", "file", "schedule")


@dataclass
class Matches:
    """Lines are given by their index."""

    names: dict[int, str] = field(default_factory=dict)
    # The disabled task that a line may be, though it was not given that task.
    doubts: dict[int, str] = field(default_factory=dict)


def match_lines(
    lines: Sequence[Line], chosen: Sequence[str], records: Mapping[str, Record], disabled: set[str]
) -> Matches:
    """`chosen` has the name that a comment gives each line, or an empty one."""
    found = Matches()
    for index, name in enumerate(chosen):
        if name in records and records[name].line.command == lines[index].command:
            found.names[index] = name
    for likeness in _LIKENESSES:
        for indexes, names in _alike(likeness, lines, records, found):
            # A line that has gone does not compete with those that were there a moment ago.
            names.sort(key=lambda name: not records[name].present)
            names = names[: max(len(indexes), sum(records[name].present for name in names)) or 1]
            # Where lines cannot be told apart and one has gone, the disabled ones are those that stay.
            kept = set(sorted(names, key=lambda name: name not in disabled)[: len(indexes)])
            found.names.update(zip(indexes, (name for name in names if name in kept), strict=False))
            off = next((name for name in names if name in disabled), None)
            if off and not _unchanged(indexes, names, lines, records):
                found.doubts.update(dict.fromkeys(indexes, off))
    _match_edited(lines, chosen, records, found)
    former = {command: name for name in disabled & records.keys() for command in records[name].former}
    found.doubts |= {
        index: former[line.command]
        for index, line in enumerate(lines)
        if index not in found.names and line.command in former
    }
    return found


def _match_edited(lines: Sequence[Line], chosen: Sequence[str], records: Mapping[str, Record], found: Matches) -> None:
    """Recognise a line whose command has changed, by the name in its comment, or else by its outline."""
    claimed = set(found.names.values())
    for index, name in enumerate(chosen):
        if index not in found.names and name in records and name not in claimed:
            found.names[index] = name
    # Among lines that differ only in their options, the options are what tells one job from another.
    before = Counter(record.line.outline for record in records.values() if record.present)
    now = Counter(line.outline for line in lines)
    present = {name: record for name, record in records.items() if record.present}
    for (index, *_), (name, *_) in _alike(_EDITED, lines, present, found):
        if before[lines[index].outline] == now[lines[index].outline] == 1:
            found.names[index] = name


def _alike(
    likeness: Callable[[Line], Hashable], lines: Sequence[Line], records: Mapping[str, Record], found: Matches
) -> Iterator[tuple[list[int], list[str]]]:
    """Yield each group of lines that have no match yet, with the unclaimed records that are like them."""
    groups: dict[Hashable, tuple[list[int], list[str]]] = defaultdict(lambda: ([], []))
    for index, line in enumerate(lines):
        if index not in found.names:
            groups[likeness(line)][0].append(index)
    claimed = set(found.names.values())
    for name, record in records.items():
        if name not in claimed and (group := groups.get(likeness(record.line))):
            group[1].append(name)
    return (group for group in groups.values() if group[1])


def _unchanged(indexes: list[int], names: list[str], lines: Sequence[Line], records: Mapping[str, Record]) -> bool:
    return [lines[index] for index in indexes] == [records[name].line for name in names]
