"""Fleet-wide `max_concurrency` and `rate_limit`, decided under a lock on the handler's row."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

import msgspec
from msgspec.structs import replace
from sqlalchemy import Executable, Text, func, literal, select, update

from tickwatch.clock import SECOND, Instant
from tickwatch.repository.records import Claim, ClaimRequest, Rate
from tickwatch.store.database import Part
from tickwatch.store.dialects.base import param
from tickwatch.store.dialects.tx import Tx
from tickwatch.store.schema import RUNNING, phase

# The times and counts of recent starts, oldest first.
Starts = list[tuple[Instant, int]]

# Starts this close, as a share of the period, are kept as one entry, so that the list stays short.
GRAIN = 0.01


def within_period(starts: Starts, rate: Rate, now: Instant) -> Starts:
    return [(at, count) for at, count in starts if at > now - rate.seconds * SECOND]


def with_more(starts: Starts, rate: Rate, now: Instant, count: int) -> Starts:
    """Add starts. Merged ones take the later time, which errs on the side of waiting."""
    grain = rate.seconds * SECOND * GRAIN
    if starts and starts[-1][0] // grain == now // grain:
        return [*starts[:-1], (now, starts[-1][1] + count)]
    return [*starts, (now, count)]


class Limits(Part):
    def apply(
        self, tx: Tx, requests: Sequence[ClaimRequest]
    ) -> tuple[list[ClaimRequest], dict[str, tuple[Rate, Starts]]]:
        """Cut requests down to what the limits allow. Pass the second value to `spend` in the same transaction."""
        limited = {request.handler: request for request in requests if request.max_concurrency or request.rate}
        room: dict[str, int] = {}
        windows = {}
        for handler, request in sorted(limited.items()):
            starts, now = self.lock(tx, handler)
            rooms = []
            if request.max_concurrency:
                rooms.append(request.max_concurrency - self.running(tx, handler))
            if request.rate:
                starts = within_period(starts, request.rate, now)
                windows[handler] = (request.rate, starts)
                rooms.append(request.rate.count - sum(count for _, count in starts))
            room[handler] = min(rooms)
        allowed = []
        for request in requests:
            if request.handler in room:
                request = replace(request, limit=min(request.limit, room[request.handler]))
                room[request.handler] -= request.limit
            if request.limit > 0:
                allowed.append(request)
        return allowed, windows

    def spend(self, tx: Tx, windows: dict[str, tuple[Rate, Starts]], claims: Sequence[Claim]) -> None:
        if not windows:
            return
        limits = self.t.limits
        for handler, count in Counter(claim.handler for claim in claims if claim.handler in windows).items():
            rate, starts = windows[handler]
            text = msgspec.json.encode(with_more(starts, rate, claims[0].claimed_at, count)).decode()
            tx(update(limits).where(limits.c.app == self.db.app, limits.c.handler == handler).values(starts=text))

    def running(self, tx: Tx, handler: str) -> int:
        return int(tx.rows(self._count_running, handler=handler)[0][0])

    def lock(self, tx: Tx, handler: str) -> tuple[Starts, Instant]:
        while not (rows := tx.rows(self._select_row, handler=handler)):
            values = {"app": self.db.app, "handler": handler, "starts": "[]"}
            tx(self.dialect.upsert(self.t.limits, select(*(literal(v).label(k) for k, v in values.items()))))
        [(starts, now)] = rows
        return msgspec.json.decode(starts, type=Starts), now

    @cached_property
    def _select_row(self) -> Executable:
        limits = self.t.limits.c
        row = select(limits.starts, self.db.now).where(limits.app == self.db.app)
        return row.where(limits.handler == param("handler", Text)).with_for_update()

    @cached_property
    def _count_running(self) -> Executable:
        j = self.t.jobs.c
        running = select(func.count()).where(j.phase == phase(RUNNING), j.app == self.db.app)
        return running.where(j.handler == param("handler", Text))
