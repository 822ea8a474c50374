"""Task names for crontab lines.

A default name is the program's, after the file's in a system crontab. Lines that would share a name are numbered in
the order of their commands, which moving or rescheduling a line does not change. A hash of the command would also
survive new lines, but would let anyone who sees a metric check guesses at a password in it.
"""

import re
from collections import defaultdict
from dataclasses import replace
from itertools import count

from tickwatch.errors import ConfigurationError
from tickwatch_service.crontab.entries import Crontab, CrontabError, Entry, locate
from tickwatch_service.crontab.programs import program_of

MAX_NAME_LENGTH = 100
# Two parts and a number fit in a name.
_PART_LENGTH = 45


def check_name(name: str) -> None:
    if len(name) > MAX_NAME_LENGTH or not re.fullmatch(r"[A-Za-z0-9_.:-]+", name):
        raise ConfigurationError(f"{name!r} cannot be a name. Use 1 to {MAX_NAME_LENGTH} letters, digits and _.:-")


def name_entries(entries: list[Entry]) -> Crontab:
    """Give a name to each entry that has none, and refuse a name that was chosen twice."""
    taken: dict[str, Entry] = {}
    unnamed: dict[str, list[int]] = defaultdict(list)
    for index, entry in enumerate(entries):
        if not entry.name:
            unnamed[_default_name(entry)].append(index)
        elif (first := taken.setdefault(entry.name, entry)) is not entry:
            cause = f"The name {entry.name!r} is already used in {first.file}, line {first.line}. Choose another."
            raise CrontabError(entry.file, entry.line, cause)

    result = Crontab(list(entries), [])
    for base, indexes in sorted(unnamed.items()):
        # With several, none keeps the bare name, or a new line could take over an old one's history.
        numbers = count(0 if len(indexes) == 1 else 1)
        candidates = (f"{base}:{number}" if number else base for number in numbers)
        for index in sorted(indexes, key=lambda index: _order(entries[index])):
            name = next(name for name in candidates if name not in taken)
            taken[name] = result.entries[index] = replace(entries[index], name=name)
        if len(indexes) > 1:
            first = entries[indexes[0]]
            notice = (
                f"{len(indexes)} jobs are called {base!r}, so they are numbered. Adding, removing or editing one can "
                "renumber the rest. To keep each one's history, put '# tickwatch: name=...' above it."
            )
            result.notices.append(locate(first.file, first.line, notice))
    return result


def _default_name(entry: Entry) -> str:
    program = _clean(program_of(entry.command)) or "command"
    return f"{_clean(entry.file.name) or 'crontab'}:{program}" if entry.user else program


def _clean(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", text).strip(".-")[:_PART_LENGTH]


def _order(entry: Entry) -> tuple[object, ...]:
    # The schedule comes last: it only tells apart lines that are the same in everything else.
    environment = sorted(item for item in entry.environment.items() if item[0] != "CRON_TZ")
    what = (entry.command, entry.stdin or "", entry.user or "", str(entry.file), environment)
    return (*what, sorted(entry.options.items()), entry.cron or "", entry.timezone)
