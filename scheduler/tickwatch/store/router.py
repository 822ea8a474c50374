"""Send the jobs that the store makes itself, such as ticks and `on_failure` jobs, through the repository's `intake`."""

from collections.abc import Callable, Sequence
from types import MethodType

from tickwatch.repository import Intake
from tickwatch.repository.records import NewJob, Receipt
from tickwatch.store.dialects.tx import Tx
from tickwatch.store.intake import SqlIntake


class IntakeRouter:
    def __init__(self, built_in: SqlIntake, current: Callable[[], Intake]) -> None:
        self._built_in = built_in
        self._current = current

    @property
    def replaced(self) -> bool:
        """Say whether `intake.add` is anything but the built-in method."""
        return self._current().add != MethodType(SqlIntake.add, self._built_in)

    def add(self, tx: Tx, jobs: Sequence[NewJob]) -> list[Receipt]:
        """Store jobs in this transaction. The caller has locked the task of each exclusive one."""
        if not self.replaced:
            return self._built_in.store(tx, jobs)
        self._built_in.own_connections.add(tx.connection)
        intake = self._current()
        return [intake.add(job, tx.connection) for job in jobs]
