"""Transactions that a framework opens for the calling code, which `enqueue` follows without being handed one."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

T = TypeVar("T")


class OpenTransaction(ABC):
    """One that `joins` is on the app's database, and stores jobs. For any other, they wait until it commits."""

    joins: bool

    @abstractmethod
    def lend(self) -> AbstractContextManager[Any]:
        """Give the driver's connection for some statements, and raise the driver's errors as `StorageError`."""

    @abstractmethod
    def on_commit(self, callback: Callable[[], object]) -> None:
        """Call back after the commit, unless the current savepoint or the whole transaction is rolled back."""


class Transactions:
    """This base class knows of none."""

    # Whether a coroutine may be inside a transaction, so that its jobs must be stored by `in_thread`.
    follows_coroutines = False

    def current(self) -> OpenTransaction | None:
        """Return the transaction that is open on this thread."""
        return None

    async def in_thread(self, work: Callable[[], T]) -> T:
        """Call `work` off the event loop, on the thread that has the calling coroutine's transaction."""
        import asyncio

        return await asyncio.to_thread(work)
