"""Lease due jobs to a worker."""

from collections.abc import Callable, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any

from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Text,
    Update,
    case,
    func,
    null,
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
    Expired,
    Outcome,
)
from tickwatch.store.closing import Closing
from tickwatch.store.database import Database
from tickwatch.store.dialects.base import Query, param
from tickwatch.store.dialects.queue import Values
from tickwatch.store.dialects.tx import Tx
from tickwatch.store.expiry import Expiry
from tickwatch.store.lanes import SqlLanes, in_line
from tickwatch.store.limits import Limits
from tickwatch.store.outcomes import SqlOutcomes
from tickwatch.store.schema import RUNNING, Tables

_REQUEST: dict[str, Any] = {"lane": Text, "queue": Text} | dict.fromkeys(
    ["size", "max_priority", "attempts", "attempt_kind", "exempt"], BigInteger
)


def claim_columns(tables: Tables) -> list[Any]:
    names = ["attempts" if name == "attempt" else name for name in Claim.__struct_fields__ if name != "journal"]
    return [tables.jobs.c[name] for name in names]


class SqlClaims(SqlLanes):
    def __init__(self, db: Database, closing: Closing) -> None:
        super().__init__(db)
        self._limits = Limits(db)
        self._expiry = Expiry(db, closing)
        self._outcomes = SqlOutcomes(db, closing)

    def claim(self, worker: str, requests: Sequence[ClaimRequest]) -> list[Claim]:
        def work(tx: Tx) -> list[Claim]:
            allowed, usages = self._limits.apply(tx, worker, requests)
            limited = [{"handler": request.handler} for request in allowed if request.max_concurrency]
            claims = self._leaser(tx, self._wanted(allowed), {"worker": worker, "limited": limited}) if allowed else []
            self._limits.spend(tx, worker, allowed, usages, claims)
            return claims

        locks_limits = any(request.max_concurrency or request.rate for request in requests)
        claims = self.db.write(work, "write" if locks_limits else self.dialect.lease_mode)
        claims.sort(key=attrgetter("priority", "run_at", "id"))
        return claims

    def _wanted(self, requests: Sequence[ClaimRequest]) -> list[dict[str, Any]]:
        return [
            {
                "lane": self.db.lane(request.handler, request.queue),
                "queue": request.queue,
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

    def expire(self, limit: int) -> list[Expired]:
        return self.db.write(lambda tx: self._expiry.expire(tx, limit))

    def _pick(self, request: Any) -> Query:
        """Lock the first jobs of a lane.

        `allowed` is a column and not a condition, so that a lane full of jobs that are not allowed is never scanned.
        """
        jobs = self.t.jobs.alias("line")
        j = jobs.c
        attempt_kind = case(
            (j.attempts + 1 < func.coalesce(j.max_attempts, request["attempts"]), AttemptKind.SPARE.value),
            (j.lost == true(), AttemptKind.LAST_AFTER_LOSS.value),
            else_=AttemptKind.LAST.value,
        )
        allowed = (attempt_kind <= request["attempt_kind"]) & ((request["exempt"] == 1) | ~self.in_maintenance)
        paused = self.any_paused.where(self.t.pauses.c.queue == request["queue"]).correlate_except(self.t.pauses)
        allowed &= ~paused & (j.expires_at.is_(None) | (j.expires_at > self.db.now))
        line = in_line(select(j.id, allowed.label("allowed")), jobs, request["lane"])
        return (
            line.where(j.priority <= request["max_priority"]).limit(request["size"]).with_for_update(skip_locked=True)
        )

    def _lease(self, which: ColumnElement[bool]) -> Update:
        j, now = self.t.jobs.c, self.db.now
        limited = (j.exclusive == true()) | j.handler.in_(select(self.dialect.rows("limited", handler=Text).c.handler))
        lease = case((limited | j.concurrency_key.is_not(None), int(LIMITED_LEASE * SECOND)), else_=int(LEASE * SECOND))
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
                waits_for=null(),
            )
        )

    @cached_property
    def _leaser(self) -> Callable[[Tx, Sequence[Values], Values], list[Claim]]:
        return self.dialect.leaser(_REQUEST, self._pick, self._lease, claim_columns(self.t), Claim)
