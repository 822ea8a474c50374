"""Park the jobs of a batch of outcomes, and store the children that they wait for."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from msgspec.structs import replace
from sqlalchemy import BigInteger, Executable, Text, func, update

from tickwatch.repository.records import Outcome, Park
from tickwatch.repository.steps import Checkpoint, pack_ids
from tickwatch.repository.stretches import stretches_after
from tickwatch.store.database import Database, Part
from tickwatch.store.dialects.tx import Tx
from tickwatch.store.family import Family
from tickwatch.store.router import IntakeRouter
from tickwatch.store.schema import AWAITING, LISTENING, READY, WAITING
from tickwatch.store.steps import StepRows


class Parking(Part):
    def __init__(self, db: Database, intake: IntakeRouter) -> None:
        super().__init__(db)
        self._intake = intake
        self._steps = StepRows(db)
        self._family = Family(db)

    def park(self, tx: Tx, outcomes: Sequence[Outcome]) -> list[Outcome]:
        """Return the outcomes with the `receipts` of their children. The caller has locked the jobs."""
        parked = [(outcome, outcome.park) for outcome in outcomes if outcome.park]
        receipts = iter(self._intake.add_children(tx, [group for _, park in parked for group in park.children]))
        stored = [replace(outcome, receipts=[next(receipts) for _ in park.children]) for outcome, park in parked]
        self._steps.write(tx, [_checkpoint(outcome, park) for outcome, (_, park) in zip(stored, parked, strict=True)])
        # The parents are locked, so a child that is still found here has yet to be counted off.
        live = self._family.unfinished(tx, [each for _, park in parked for each in park.unfinished])
        sent = self._steps.count_messages(tx, [outcome.claim.id for outcome, park in parked if park.message])
        rows = [
            _row(outcome.claim.id, park, live, sent.get(outcome.claim.id, 0)) | {"so_far": stretches_after(outcome)}
            for outcome, park in parked
        ]
        tx.rows(self._park, rows=rows, ids=[row["job"] for row in rows])
        if any(row["to_phase"] in (READY, WAITING) for row in rows):
            self.db.notify(tx)
        return stored

    @cached_property
    def _park(self) -> Executable:
        j = self.t.jobs.c
        numbers = dict.fromkeys(("job", "to_phase", "children", "until", "lasts"), BigInteger)
        given = self.dialect.rows(**numbers, reason=Text, so_far=Text).c
        return (
            update(self.t.jobs)
            .where(self.dialect.joined(j.id, given.job))
            .values(
                phase=given.to_phase,
                token=j.token + 1,
                attempts=j.attempts - 1,
                run_at=func.coalesce(given.until, self.db.now + func.coalesce(given.lasts, 0)),
                has_steps=True,
                awaited=given.children,
                waits_for=given.reason,
                stretches=given.so_far,
                expires_at=None,
                lost=False,
                error=None,
                log=None,
            )
        )


def _checkpoint(outcome: Outcome, park: Park) -> Checkpoint:
    ids: dict[int, list[int]] = {}
    for group, receipt in zip(park.children, outcome.receipts, strict=True):
        ids.setdefault(group.step, []).extend(receipt.ids)
    steps = [
        replace(step, children=pack_ids(ids[step.number])) if step.number in ids else step for step in outcome.steps
    ]
    return Checkpoint(outcome.claim.id, outcome.claim.token, steps)


def _row(job_id: int, park: Park, live: set[int], messages: int) -> dict[str, Any]:
    if park.children or park.unfinished:
        count = sum([len(group.args) for group in park.children]) + len(live.intersection(park.unfinished))
        return {"job": job_id, "to_phase": AWAITING if count else READY, "children": count, "reason": "children"}
    if park.message and messages > park.messages_seen:
        # A message came while the job ran, and may be the one that it wants.
        return {"job": job_id, "to_phase": READY}
    return {
        "job": job_id,
        "to_phase": LISTENING if park.until is None and park.lasts is None else WAITING,
        "until": park.until,
        "lasts": park.lasts,
        "reason": f"message:{park.message}" if park.message else "sleep",
    }
