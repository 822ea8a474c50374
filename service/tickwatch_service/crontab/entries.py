"""What reading a crontab gives."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tickwatch.errors import ConfigurationError
from tickwatch_service.crontab.schedules import read_schedule

CRON_PATH = "/usr/bin:/bin"


class CrontabError(ConfigurationError):
    """A crontab cannot be used. `line` is None when the fault is the whole file's."""

    def __init__(self, file: Path, line: int | None, cause: str) -> None:
        super().__init__(file, line, cause)
        self.file = file
        self.line = line
        self.cause = cause

    def __str__(self) -> str:
        return locate(self.file, self.line, self.cause)


@dataclass(frozen=True, slots=True, kw_only=True)
class Entry:
    """One job line. The fields that may hold secrets stay out of its repr."""

    name: str = ""
    chosen_name: str  # Empty unless a comment names the line.
    schedule: str  # As it is written.
    timezone: str
    text: str = field(repr=False)  # The command and its input, as they are written.
    command: str = field(repr=False)
    stdin: str | None = field(repr=False)
    shell: str
    environment: Mapping[str, str] = field(repr=False, hash=False)  # Only what the file sets above this line.
    user: str | None  # None in a user's own crontab.
    options: Mapping[str, str] = field(hash=False)  # Without `name` and `timezone`, which are fields.
    file: Path
    line: int
    comment: str = field(repr=False)
    random_delay: int  # In minutes.

    @property
    def reboot(self) -> bool:
        return self.schedule.lower() == "@reboot"

    @property
    def cron(self) -> str | None:
        """Return the expression to tick by. There is none for @reboot, or for a schedule that never fires."""
        return read_schedule(self.schedule, self.timezone, self.name if "~" in self.schedule else "").cron


@dataclass(frozen=True, slots=True)
class Crontab:
    entries: list[Entry]
    notices: list[str]


def locate(file: Path, line: int | None, message: str) -> str:
    return f"{file}: {message}" if line is None else f"{file}, line {line}: {message}"
