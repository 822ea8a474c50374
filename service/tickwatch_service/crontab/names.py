"""Task names for crontab lines.

A default name says what the line runs, after the file's name in a system crontab. A line whose name is taken gets a
number. A hash of the command would need no record of who has which number, but would let anyone who sees a metric
check guesses at a password in it.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from tickwatch.errors import ConfigurationError
from tickwatch_service.crontab.entries import CrontabError, Entry, locate
from tickwatch_service.crontab.programs import program_of

MAX_NAME_LENGTH = 100
_PART_LENGTH = 45
# Leaves room for a number.
_DEFAULT_LENGTH = 92


class FreeNames:
    """Hands out names that are not taken: `curl`, then `curl:2` and so on."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(taken)
        self._numbers: dict[str, int] = {}

    def take(self, base: str) -> str:
        name = base
        while name in self._taken:
            self._numbers[base] = self._numbers.get(base, 1) + 1
            name = f"{base}:{self._numbers[base]}"
        self._taken.add(name)
        return name


def check_name(name: str) -> None:
    if len(name) > MAX_NAME_LENGTH or not re.fullmatch(r"[A-Za-z0-9_.:-]+", name):
        raise ConfigurationError(f"{name!r} cannot be a name. Use 1 to {MAX_NAME_LENGTH} letters, digits and _.:-")


def name_entries(entries: list[Entry]) -> list[Entry]:
    """Name the entries as a new database would, and refuse a name that was chosen twice."""
    chosen: dict[str, Entry] = {}
    for entry in entries:
        if entry.chosen_name and (first := chosen.setdefault(entry.chosen_name, entry)) is not entry:
            place = f"{first.file}, line {first.line}"
            cause = f"The name {entry.chosen_name!r} is already used in {place}. Choose another."
            raise CrontabError(entry.file, entry.line, cause)
    free = FreeNames(chosen)
    return [replace(entry, name=entry.chosen_name or free.take(default_name(entry))) for entry in entries]


def numbering_notices(entries: list[Entry]) -> list[str]:
    """Warn that the numbers in a preview, which opens no database, need not be those in force."""
    namesakes: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        if not entry.chosen_name:
            namesakes[default_name(entry)].append(entry)
    advice = (
        "A line keeps the number that it was first stored with, which `tickwatch list` shows without a crontab flag."
    )
    return [
        locate(first.file, first.line, f"{len(rest) + 1} jobs are called {name!r}, so they are numbered. {advice}")
        for name, (first, *rest) in namesakes.items()
        if rest
    ]


def default_name(entry: Entry) -> str:
    program, *details = program_of(entry.command).label or ("",)
    parts = [clean(part) for part in (program, *(piece for detail in details for piece in detail.split(":")))]
    return in_file(entry, ":".join(filter(None, parts)) or "command")[:_DEFAULT_LENGTH]


def in_file(entry: Entry, name: str) -> str:
    return f"{clean(entry.file.name) or 'crontab'}:{name}" if entry.user else name


def clean(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9_.-]+", "-", text).strip(".-")[:_PART_LENGTH]
