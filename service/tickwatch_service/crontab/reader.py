"""Reading crontab files. Nothing is run, and the first fault raises `CrontabError`."""

import os
import pwd
import re
from collections.abc import Iterable
from pathlib import Path

from tickwatch_service.crontab.entries import Crontab, CrontabError, Entry, locate
from tickwatch_service.crontab.names import name_entries
from tickwatch_service.crontab.parser import Parser

__all__ = ["Crontab", "CrontabError", "Entry", "check_users", "read_crontab", "read_crontabs"]

MAX_BYTES = 1024 * 1024

# Debian's rule, which keeps package managers' and editors' leftovers from running.
_NAME_IN_FOLDER = re.compile(r"[A-Za-z0-9_-]+")


def read_crontab(path: str | Path, *, timezone: str | None = None) -> Crontab:
    """Read one user's crontab. `timezone` applies where CRON_TZ does not, and defaults to the machine's."""
    return read_crontabs([path], timezone=timezone)


def read_crontabs(
    user: Iterable[str | Path] = (), system: Iterable[str | Path] = (), *, timezone: str | None = None
) -> Crontab:
    """Read users' crontabs, and system files or folders with a user column, into one set of names."""
    entries: list[Entry] = []
    notices: list[str] = []
    files = [(Path(path), False) for path in user]
    files += [(file, True) for path in system for file in _system_files(Path(path), notices)]
    # A file that is given both by itself and through its folder must not run twice.
    distinct = {(os.path.realpath(file), user_column): (file, user_column) for file, user_column in files}
    for file, user_column in distinct.values():
        parsed = Parser(file, user_column=user_column, timezone=timezone).parse(_text(file))
        entries += parsed.entries
        notices += parsed.notices
    return Crontab(name_entries(entries), notices)


def check_users(entries: Iterable[Entry]) -> None:
    """Refuse lines that this process could not run as their user. A preview has no need of this."""
    for entry in entries:
        if entry.user is None:
            continue
        try:
            uid = pwd.getpwnam(entry.user).pw_uid
        except KeyError:
            cause = f"There is no user {entry.user!r}. In a system crontab, the user follows the schedule."
            raise CrontabError(entry.file, entry.line, cause) from None
        if os.geteuid() not in (0, uid):
            cause = f"This line runs as {entry.user!r}. Start Tickwatch as that user or as root."
            raise CrontabError(entry.file, entry.line, cause)


def _system_files(path: Path, notices: list[str]) -> list[Path]:
    try:
        if not path.is_dir():
            return [path]
        found = sorted(file for file in path.iterdir() if not file.name.startswith(".") and file.is_file())
    except OSError as error:
        raise _unreadable(path, error) from None
    files = []
    for file in found:
        if _NAME_IN_FOLDER.fullmatch(file.name):
            files.append(file)
        else:
            notices.append(locate(file, None, "Skipped, as by cron. Use only letters, digits, _ and - in its name."))
    return files


def _text(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except IsADirectoryError:
        raise CrontabError(file, None, "This is a folder. Give a file, or use --system-crontab.") from None
    except OSError as error:
        raise _unreadable(file, error) from None
    if len(data) > MAX_BYTES:
        raise CrontabError(file, None, "A crontab can be 1 MiB at most. Split it into several files.")
    # Stray bytes do no harm in a comment, so the parser refuses them line by line.
    return data.decode("utf-8-sig", "surrogateescape")


def _unreadable(path: Path, error: OSError) -> CrontabError:
    return CrontabError(path, None, f"Cannot be read: {error.strerror}. Check the path and its permissions.")
