"""Threads for calls that wait on the database."""

import asyncio
import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from tickwatch.errors import StorageError

T = TypeVar("T")

# Under the 30 s after which most clients and proxies give up, even for a submission that waits behind another.
PATIENCE = 12.0


class Threads:
    """A pool apart from the event loop's, so that a hung database cannot take threads from probes or a host app."""

    def __init__(self, count: int) -> None:
        self._pool = ThreadPoolExecutor(count, thread_name_prefix="tickwatch-api")

    async def run(self, work: Callable[[], T]) -> T:
        """Give up after a while. Work that has not begun by then never does."""
        try:
            async with asyncio.timeout(PATIENCE):
                return await asyncio.wrap_future(self._pool.submit(contextvars.copy_context().run, work))
        except TimeoutError:
            raise StorageError(f"The database did not answer within {PATIENCE:g} s.") from None
