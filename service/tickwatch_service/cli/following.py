"""Print an attempt's log, which is read again and again, without repeating what was printed."""

from tickwatch_service.cli.output import say
from tickwatch_service.growing_log import GrowingLog


class LogPrinter:
    def __init__(self) -> None:
        self._log = GrowingLog()
        self._headed = self._mid_line = False

    def update(self, attempt: int, log: str | None, *, live: bool) -> None:
        if not self._headed:
            say(f"\n--- Attempt {attempt}")
            self._headed = True
        if new := self._log.unread_live(log) if live else self._log.unread(log or ""):
            say(new.decode(errors="replace"), end="")
            self._mid_line = not new.endswith(b"\n")

    def end_line(self) -> None:
        if self._mid_line:
            say()
