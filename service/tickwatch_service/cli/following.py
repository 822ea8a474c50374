"""Print a log that is read again and again, without repeating what was printed."""

from tickwatch_service.cli.output import say

# Enough of the printed text's end to find it again.
_ANCHOR = 400


class LogPrinter:
    def __init__(self) -> None:
        self._printed: str | None = None

    def update(self, attempt: int, log: str) -> None:
        if self._printed is None:
            say(f"\n--- Attempt {attempt}")
            self._printed = ""
        if log:
            say(unseen(self._printed, log), end="")
            self._printed = log

    def end_line(self) -> None:
        if self._printed and not self._printed.endswith("\n"):
            say()


def unseen(before: str, now: str) -> str:
    """Return what was added. A long log keeps only its head and tail, so its old end may have moved, or gone."""
    if now.startswith(before):
        return now[len(before) :]
    _, found, rest = now.rpartition(before[-_ANCHOR:])
    if found:
        return rest
    shared = next((index for index, (old, new) in enumerate(zip(before, now, strict=False)) if old != new), len(now))
    return now[now.rfind("\n", 0, shared) + 1 :]
