"""Keep a running process from writing to tables that a newer Tickwatch has since upgraded."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# One small read this often costs nothing that can be measured, however many jobs pass meanwhile.
RECHECK = 2.0

_exempt = ContextVar("tickwatch_exempt_from_version_check", default=False)


@contextmanager
def despite_newer_schema() -> Iterator[None]:
    """Decorate the writes with which a worker keeps and ends the jobs that it holds. Refused, the jobs would rerun."""
    token = _exempt.set(True)
    try:
        yield
    finally:
        _exempt.reset(token)


class VersionGuard:
    def __init__(self) -> None:
        self._trusted_until = 0.0

    def trust(self) -> None:
        self._trusted_until = time.monotonic() + RECHECK

    def distrust(self) -> None:
        self._trusted_until = 0.0

    def check(self, read_version: Callable[[], object]) -> None:
        """Call `read_version`, which raises for a newer schema, unless it has passed lately."""
        if time.monotonic() >= self._trusted_until and not _exempt.get():
            read_version()
            self.trust()
