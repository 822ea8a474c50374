"""Crontab lines as an app's tasks, run the way cron runs them."""

import glob
import logging
import os
import pwd
import stat
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tickwatch import Scheduler
from tickwatch.errors import ConfigurationError, ConflictError
from tickwatch.tasks.handlers import Handler, from_spec
from tickwatch.tasks.sources import file_source
from tickwatch_service.crontab.reader import CrontabError, Entry, check_users, read_crontabs

logger = logging.getLogger("tickwatch")

CRON_PATH = "/usr/bin:/bin"
CRON_OPTIONS = {"timeout": None, "max_attempts": 1, "misfire": "skip", "without_overlapping": True}


class CrontabTasks:
    """Commands stay in this process and its children: the database holds only names, schedules and options."""

    def __init__(self, app: Scheduler, user: Sequence[str], system: Sequence[str]) -> None:
        self.app = app
        self.entries: list[Entry] = []
        self.notices: list[str] = []
        self._user = user
        self._system = system
        self._logged: list[str] = []
        self._sources = {Path(path): file_source("crontab", path) for path in (*user, *system)}
        app.registry.files.update(self._sources.values())
        self.load(to_run=False)

    def load(self, *, to_run: bool) -> None:
        """Replace the tasks with what the files say now, or raise and change nothing."""
        # Taken first, so that a change made while reading is noticed afterwards.
        self.version = self.current_version()
        crontab = read_crontabs(self._user, self._system)
        if to_run:
            check_users(crontab.entries)
            if os.geteuid() == 0:
                _check_owners({*map(Path, self._system), *(entry.file for entry in crontab.entries if entry.user)})
        ours = {entry.name for entry in self.entries}
        others = self.app.registry.handlers.keys() - ours
        handlers = [self._handler(entry, others) for entry in crontab.entries]
        self.app.registry.replace(lambda handler: handler.name in ours, handlers)
        self.entries, self.notices = crontab.entries, crontab.notices
        if to_run:
            for notice in self.notices:
                if notice not in self._logged:
                    logger.warning("%s", notice)
            self._logged = self.notices

    def current_version(self) -> list[object]:
        """Return something that differs whenever a file's content, owner or mode has changed."""
        inside = [file for path in self._system for file in sorted(glob.glob(os.path.join(glob.escape(path), "*")))]
        return [_stamp(Path(path)) for path in (*self._user, *self._system, *inside)]

    def queue_reboot_lines(self) -> None:
        for entry in self.entries:
            if entry.reboot:
                try:
                    self.app.tasks.run_now(entry.name)
                except ConflictError as error:
                    logger.info("An @reboot line is not run: %s", error)

    def _handler(self, entry: Entry, taken: set[str]) -> Handler:
        schedule = {"cron": entry.cron, "every": None, "timezone": entry.timezone}
        description = f"{'At each start: ' * entry.reboot}{entry.file.name}, line {entry.line}"
        layers = (self.app.defaults, CRON_OPTIONS, schedule, entry.options)
        try:
            if entry.name in taken:
                raise ConfigurationError(
                    f"The app has a task named {entry.name!r}. Put '# tickwatch: name=...' above this line."
                )
            handler = from_spec(entry.name, self.app.registry.runner("shell"), _spec(entry), description, *layers)
        except ConfigurationError as error:
            raise CrontabError(entry.file, entry.line, str(error)) from None
        # A folder of system crontabs is one source, so that deleting a file retires its lines.
        return replace(handler, source=self._sources.get(entry.file) or self._sources[entry.file.parent])


def _spec(entry: Entry) -> dict[str, Any]:
    try:
        account = pwd.getpwnam(entry.user) if entry.user else pwd.getpwuid(os.geteuid())
        name, home = account.pw_name, account.pw_dir
    except KeyError:
        # A container may run under a number that has no account, and a preview may name another machine's users.
        name, home = entry.user or str(os.geteuid()), "/"
    env = {"HOME": home, "PATH": CRON_PATH, **entry.environment, "SHELL": entry.shell, "LOGNAME": name}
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
