"""psycopg connections that give up on a silent server, and that know whether a pooler stands in between."""

import time
from collections.abc import Generator
from contextlib import suppress
from functools import cache
from typing import Any

# How long a server that has gone silent gets to accept the request to cancel.
CANCEL_TIMEOUT = 2.0


def is_pooled(connection: Any) -> bool:
    # A pooler makes up the process id that it announces.
    found = connection.execute("SELECT pg_backend_pid()", prepare=False).fetchone()[0]
    return bool(found != connection.info.backend_pid)


@cache
def bounded_connection_class(limit: int) -> Any:
    import psycopg

    class BoundedConnection(psycopg.Connection[Any]):
        """Gives up on a server that has gone silent, which libpq alone would wait on for ever."""

        def wait(self, gen: Any, *args: Any, **options: Any) -> Any:
            try:
                return super().wait(_within(limit, gen), *args, **options)
            except _Silent:
                # A backend that waits for a lock does not notice its client leaving, and would stay.
                if psycopg.capabilities.has_cancel_safe():
                    with suppress(psycopg.Error):
                        self.cancel_safe(timeout=CANCEL_TIMEOUT)
                self.pgconn.finish()
                raise psycopg.OperationalError(f"the server did not answer within {limit} s") from None

    return BoundedConnection


class _Silent(Exception):
    """The server did not answer in time."""


def _within(seconds: float, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """Pass on the steps of one of psycopg's operations. It resumes them ten times a second, even with nothing ready."""
    deadline = time.monotonic() + seconds
    try:
        wanted = next(steps)
        while (ready := (yield wanted)) or time.monotonic() < deadline:
            wanted = steps.send(ready)
    except StopIteration as finished:
        return finished.value
    raise _Silent
