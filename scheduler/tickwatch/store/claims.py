"""Lease due jobs to a worker."""

from collections.abc import Sequence
from functools import cached_property
from itertools import starmap
from operator import attrgetter
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Executable,
    Text,
    Update,
    any_,
    case,
    func,
    select,
    true,
    update,
)

from tickwatch.clock import SECOND
from tickwatch.repository.records import (
    LEASE,
    LIMITED_LEASE,
    AttemptKind,
    Claim,
    ClaimRequest,
    Outcome,
)
from tickwatch.store.database import Database, Tx
from tickwatch.store.dialects.base import Query, param
from tickwatch.store.dialects.direct import DirectStatement
from tickwatch.store.intake import SqlIntake
from tickwatch.store.lanes import SqlLanes, in_line
from tickwatch.store.limits import Limits
from tickwatch.store.outcomes import SqlOutcomes
from tickwatch.store.schema import RUNNING, Tables

_REQUEST: dict[str, Any] = {"lane": Text} | dict.fromkeys(
    ["size", "max_priority", "attempts", "attempt_kind", "exempt"], BigInteger
)


def claim_columns(tables: Tables) -> list[Any]:
    return [tables.jobs.c["attempts" if name == "attempt" else name] for name in Claim.__struct_fields__]


class SqlClaims(SqlLanes):
    def __init__(self, db: Database, intake: SqlIntake) -> None:
        super().__init__(db, intake)
        self._limits = Limits(db)
        self._outcomes = SqlOutcomes(db, intake)

    def claim(self, worker: str, requests: Sequence[ClaimRequest]) -> list[Claim]:
        one_statement = self.dialect.compound and not any(each.max_concurrency or each.rate for each in requests)
        if one_statement and self.db.allows_direct_steps:
            rows = self.db.direct(self._direct_claim, rows=self._wanted(requests), worker=worker, limited=[])
            claims = list(starmap(Claim, rows))
        else:
            claims = self.db.write(lambda tx: self._claim(tx, worker, requests), "step" if one_statement else "write")
        claims.sort(key=attrgetter("priority", "run_at", "id"))
        return claims

    def _claim(self, tx: Tx, worker: str, requests: Sequence[ClaimRequest]) -> list[Claim]:
        requests, windows = self._limits.apply(tx, requests)
        if not requests:
            return []
        lease = {"worker": worker, "limited": [{"handler": r.handler} for r in requests if r.max_concurrency]}
        wanted, unpack = self._wanted(requests), self.dialect.unpack
        if self.dialect.compound:
            claims = unpack(tx(self._claim_at_once, rows=wanted, **lease), list[Claim])
        else:
            picks = (unpack(tx(self._pick_one_lane, **lane), list[tuple[int, bool]]) for lane in wanted)
            ids = [job_id for picked in picks for job_id, allowed in picked if allowed]
            if not ids:
                return []
            tx(self._lease_picked, ids=ids, **lease)
            claims = unpack(tx(self._select_picked, ids=ids), list[Claim])
        self._limits.spend(tx, windows, claims)
        return claims

    def _wanted(self, requests: Sequence[ClaimRequest]) -> list[dict[str, Any]]:
        return [
            {
                "lane": self.db.lane(request.handler, request.queue),
                "size": request.limit,
                "max_priority": request.max_priority,
                "attempts": request.max_attempts,
                "attempt_kind": request.attempt_kind.value,
                "exempt": int(request.in_maintenance),
            }
            for request in requests
        ]

    def finish(self, outcomes: Sequence[Outcome]) -> list[Outcome]:
        return self._outcomes.finish(outcomes)

    def _pick(self, request: Any) -> Query:
        """Lock the head of a lane. What is allowed is judged after the limit, so no claim reads further."""
        jobs = self.t.jobs.alias("line")
        j = jobs.c
        attempt_kind = case(
            (j.attempts + 1 < func.coalesce(j.max_attempts, request["attempts"]), AttemptKind.SPARE.value),
            (j.lost == true(), AttemptKind.LAST_AFTER_LOSS.value),
            else_=AttemptKind.LAST.value,
        )
        allowed = (attempt_kind <= request["attempt_kind"]) & ((request["exempt"] == 1) | ~self.in_maintenance)
        line = in_line(select(j.id, allowed.label("allowed")), jobs, request["lane"])
        return (
            line.where(j.priority <= request["max_priority"]).limit(request["size"]).with_for_update(skip_locked=True)
        )

    def _lease(self, which: ColumnElement[bool]) -> Update:
        j, now = self.t.jobs.c, self.db.now
        limited = (j.exclusive == true()) | j.handler.in_(select(self.dialect.rows("limited", handler=Text).c.handler))
        lease = case((limited, int(LIMITED_LEASE * SECOND)), else_=int(LEASE * SECOND))
        return (
            update(self.t.jobs)
            .where(which)
            .values(
                phase=RUNNING,
                token=j.token + 1,
                attempts=j.attempts + 1,
                worker=param("worker", Text),
                claimed_at=now,
                lease=lease,
                lease_until=now + lease,
            )
        )

    @cached_property
    def _direct_claim(self) -> DirectStatement:
        return DirectStatement(self._claim_at_once, self.db.engine)

    @cached_property
    def _claim_at_once(self) -> Update:
        requests = self.dialect.rows(**_REQUEST)
        picked = self._pick(requests.c).lateral("picked")
        ids = select(picked.c.id).select_from(requests.join(picked, true())).where(picked.c.allowed)
        return self._lease(self.t.jobs.c.id == any_(func.array(ids.scalar_subquery()))).returning(
            *claim_columns(self.t)
        )

    @cached_property
    def _pick_one_lane(self) -> Executable:
        return self.dialect.packed(self._pick({name: param(name, kind) for name, kind in _REQUEST.items()}))

    @cached_property
    def _lease_picked(self) -> Executable:
        return self._lease(self.dialect.among(self.t.jobs.c.id))

    @cached_property
    def _select_picked(self) -> Executable:
        return self.dialect.packed(select(*claim_columns(self.t)).where(self.dialect.among(self.t.jobs.c.id)))
