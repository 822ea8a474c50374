"""Send the jobs that the store makes itself, such as ticks and `on_failure` jobs, through the repository's `intake`."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import islice
from types import MethodType

from msgspec.structs import replace

from tickwatch.repository import Intake
from tickwatch.repository.records import Children, NewJob, Receipt
from tickwatch.store.dialects.tx import Tx
from tickwatch.store.intake import SqlIntake

# From this many children with the same task and options on, a statement for just them is the quicker way.
WORTH_A_STATEMENT = 20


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

    def add_children(self, tx: Tx, groups: Sequence[Children]) -> list[Receipt]:
        """Store children in this transaction, and return a receipt for each group."""
        alike = defaultdict(list)
        for at, group in enumerate(() if self.replaced else groups):
            if not group.job.has_rules:
                alike[replace(group.job, parent_id=None, parent_keys=None, trace=None)].append(at)
        receipts: dict[int, Receipt] = {}
        for job, places in alike.items():
            own = [groups[at] for at in places]
            if len(alike) == 1 or sum([len(group.args) for group in own]) >= WORTH_A_STATEMENT:
                receipts.update(zip(places, self._built_in.store_alike(tx, job, own), strict=True))
        if others := {at: group for at, group in enumerate(groups) if at not in receipts}:
            jobs = [replace(group.job, args=args) for group in others.values() for args in group.args]
            stored = iter(self.add(tx, jobs))
            for at, group in others.items():
                each = list(islice(stored, len(group.args)))
                receipts[at] = replace(each[0], ids=[receipt.ids[0] for receipt in each])
        return [receipts[at] for at in range(len(groups))]
