"""Reload crontabs when they change, and keep the last good version when one cannot be used."""

import logging

from tickwatch.runtime.loop import Loop
from tickwatch_service.crontab.entries import CrontabError, locate
from tickwatch_service.crontab.tasks import CrontabTasks

logger = logging.getLogger("tickwatch")

POLL = 1.0
# An editor may empty a file before it writes it, so a change must have come to rest.
SETTLE = 0.3


class CrontabWatcher:
    def __init__(self, tasks: CrontabTasks) -> None:
        self.loop = Loop("crontab", self.step, tasks.app.events)
        self._tasks = tasks
        self._seen = tasks.version
        self._error: CrontabError | None = None

    def step(self) -> float:
        before, self._seen = self._seen, self._tasks.current_version()
        if self._seen != before:
            return SETTLE
        # A fault may be mended outside the file, as by adding a user.
        if self._seen != self._tasks.version or self._error:
            self._reload()
        self._tasks.follow_renames()
        return POLL

    def problem(self) -> str | None:
        """Say where the fault is and not what, since health is open to all and a cause may quote the line."""
        if (error := self._error) is None:
            return None
        advice = "Cannot be used, so the last good crontab is still running. The log has the cause."
        return locate(error.file, error.line, advice)

    def _reload(self) -> None:
        try:
            self._tasks.load(to_run=True)
        except CrontabError as error:
            if str(error) != str(self._error):
                logger.error("The last good crontab keeps running. %s", error)
            self._error = error
        else:
            self._error = None
            logger.info("The crontab was reloaded. Job lines: %d", len(self._tasks.entries))
