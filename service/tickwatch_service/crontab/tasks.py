"""Crontab lines as an app's tasks, run the way cron runs them."""

import glob
import logging
import os
import stat
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tickwatch import Scheduler
from tickwatch.errors import ConfigurationError, ConflictError
from tickwatch.models import Origin
from tickwatch.tasks.handlers import Handler, from_spec
from tickwatch.tasks.sources import file_source
from tickwatch_service.crontab.environment import SYSTEM_FILES, environment_of, passed_variables, system_variables
from tickwatch_service.crontab.identity import identify, renamed
from tickwatch_service.crontab.reader import CrontabError, Entry, check_users, read_crontabs

logger = logging.getLogger("tickwatch")

CRON_OPTIONS = {"timeout": None, "max_attempts": 1, "misfire": "skip", "without_overlapping": True}


class CrontabTasks:
    """Commands stay in this process and its children: the database holds none, only hashes to recognise them by.

    Reading the files opens no database, so the tasks have provisional names until `settle_names` has run.
    """

    def __init__(self, app: Scheduler, user: Sequence[str], system: Sequence[str], passed: Sequence[str] = ()) -> None:
        self.app = app
        self.entries: list[Entry] = []
        self.notices: list[str] = []
        self._user = user
        self._system = system
        self._passed = passed_variables(passed)
        self._logged: list[str] = []
        self._settled = False
        self._sources = {Path(path): file_source("crontab", path) for path in (*user, *system)}
        app.registry.files.update(self._sources.values())
        self.load(to_run=False)
        app.tasks.definitions.before_storing.append(self.settle_names)

    def load(self, *, to_run: bool) -> None:
        """Replace the tasks with what the files say now, or raise and change nothing."""
        # Taken first, so that a change made while reading is noticed afterwards.
        version = self.current_version()
        crontab = read_crontabs(self._user, self._system)
        if to_run:
            check_users(crontab.entries)
            if os.geteuid() == 0:
                _check_owners({*map(Path, self._system), *(entry.file for entry in crontab.entries if entry.user)})
        self._variables = system_variables()
        # Made first, so that a line with a bad option is refused before anything is recorded about the file.
        handlers = self._handlers(crontab.entries)
        self._install(self._identified(crontab.entries) if self._settled else crontab.entries, handlers)
        self.version, self.notices = version, crontab.notices
        if to_run:
            for notice in self.notices:
                if notice not in self._logged:
                    logger.warning("%s", notice)
            self._logged = self.notices

    def settle_names(self) -> None:
        """Give the tasks the names that the database has for them. This must precede storing or running any."""
        if not self._settled:
            self._install(self._identified(self.entries), {})
            self._settled = True

    def follow_renames(self) -> None:
        """Take up the names that another node's copy of the files has given to lines."""
        moves = renamed(self.app) if self._settled else {}
        if any(entry.name in moves for entry in self.entries):
            self._install([replace(entry, name=moves.get(entry.name, entry.name)) for entry in self.entries], {})

    def current_version(self) -> list[object]:
        """Return something that differs whenever a file's content, owner or mode has changed."""
        inside = [file for path in self._system for file in sorted(glob.glob(os.path.join(glob.escape(path), "*")))]
        return [_stamp(path) for path in (*map(Path, (*self._user, *self._system, *inside)), *SYSTEM_FILES)]

    def queue_reboot_lines(self) -> None:
        for entry in self.entries:
            if entry.reboot:
                try:
                    self.app.tasks.run_now(entry.name)
                except ConflictError as error:
                    logger.info("An @reboot line is not run: %s", error)

    def _identified(self, entries: list[Entry]) -> list[Entry]:
        return identify(self.app, entries, self._sources.keys(), self._other_tasks())

    def _other_tasks(self) -> set[str]:
        return self.app.registry.handlers.keys() - {entry.name for entry in self.entries}

    def _install(self, entries: list[Entry], made: dict[Entry, Handler]) -> None:
        handlers = made | self._handlers([entry for entry in entries if entry not in made])
        ours = {entry.name for entry in self.entries}
        self.app.registry.replace(lambda handler: handler.name in ours, [handlers[entry] for entry in entries])
        self.entries = entries

    def _handlers(self, entries: list[Entry]) -> dict[Entry, Handler]:
        taken = self._other_tasks()
        return {entry: self._handler(entry, taken) for entry in entries}

    def _handler(self, entry: Entry, taken: set[str]) -> Handler:
        schedule = {"cron": entry.cron, "every": None, "timezone": entry.timezone}
        delay = {"jitter": entry.random_delay * 60} if entry.random_delay else {}
        # Names that are not UTF-8 could not be stored.
        file = os.fsencode(os.path.abspath(entry.file)).decode(errors="replace")
        description = f"{'At each start: ' * entry.reboot}{os.path.basename(file)}, line {entry.line}"
        layers = (self.app.defaults, CRON_OPTIONS, schedule, delay, entry.options)
        spec = _spec(entry, environment_of(entry, self._variables, self._passed))
        try:
            if entry.name in taken:
                raise ConfigurationError(
                    f"The app has a task named {entry.name!r}. Put '# tickwatch: name=...' above this line."
                )
            handler = from_spec(entry.name, self.app.registry.runner("shell"), spec, description, *layers)
        except ConfigurationError as error:
            raise CrontabError(entry.file, entry.line, str(error)) from None
        origin = Origin(file=file, line=entry.line, comment=entry.comment, schedule=entry.schedule)
        # A folder of system crontabs is one source, so that deleting a file retires its lines.
        source = self._sources.get(entry.file) or self._sources[entry.file.parent]
        return replace(handler, source=source, origin=origin)


def _spec(entry: Entry, env: dict[str, str]) -> dict[str, Any]:
    return {
        "command": [entry.shell, "-c", entry.command],
        # System accounts often have a home that does not exist.
        "cwd": env["HOME"] if os.path.isdir(env["HOME"]) else "/",
        "env": env,
        "inherit_env": False,
        "input": entry.stdin or "",
        "user": entry.user,
    }


def _check_owners(paths: Iterable[Path]) -> None:
    """Whoever can write a system crontab can run anything as root."""
    for path in sorted(paths):
        try:
            target, link = path.stat(), path.lstat()
        except OSError as error:
            raise CrontabError(path, None, f"Cannot be read: {error.strerror}.") from None
        if target.st_uid or link.st_uid or target.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            cause = "Users other than root can change it, so it is not run as root. Use `chown root` and `chmod go-w`."
            raise CrontabError(path, None, cause)


def _stamp(path: Path) -> object:
    try:
        status = path.stat()
    except OSError:
        return None
    return path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
