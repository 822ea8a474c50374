"""Fleet-wide `max_concurrency` and `rate_limit`, decided under a lock on the handler's row."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from sys import maxsize

import msgspec
from msgspec.structs import replace
from sqlalchemy import ColumnElement, Executable, Text, func, literal, select, update

from tickwatch.clock import SECOND, Instant
from tickwatch.repository.records import START_WITHIN, Claim, ClaimRequest, Rate
from tickwatch.store.database import Part
from tickwatch.store.dialects.base import Query, param
from tickwatch.store.dialects.tx import Row, Tx
from tickwatch.store.places import ClaimKey, Places
from tickwatch.store.schema import RUNNING, phase

# The times and counts of recent starts, in the order of their claims.
Starts = list[tuple[Instant, int]]

# Starts this close, as a share of the period, are kept as one entry, so that the list stays short.
GRAIN = 0.01


def within_period(starts: Starts, rate: Rate, now: Instant) -> Starts:
    return [(at, count) for at, count in starts if at > now - rate.seconds * SECOND]


def with_more(starts: Starts, rate: Rate, at: Instant, count: int) -> Starts:
    """Add starts. Merged ones take the later time, which errs on the side of waiting."""
    grain = rate.seconds * SECOND * GRAIN
    if starts and starts[-1][0] // grain == at // grain:
        return [*starts[:-1], (max(at, starts[-1][0]), starts[-1][1] + count)]
    return [*starts, (at, count)]


@dataclass(slots=True)
class Usage:
    """What a handler's limits have given out, while its row is locked. `stored` is that row's `starts` and `places`."""

    stored: tuple[str, str | None]
    starts: Starts
    places: Places | None


class Limits(Part):
    def apply(
        self, tx: Tx, worker: str, requests: Sequence[ClaimRequest]
    ) -> tuple[list[ClaimRequest], dict[str, Usage]]:
        """Cut requests down to what the limits allow. Pass both values to `spend` in the same transaction."""
        allowed = [request for request in requests if not (request.max_concurrency or request.rate)]
        usages = {}
        limited = sorted((each for each in requests if each.max_concurrency or each.rate), key=attrgetter("handler"))
        for handler, group in groupby(limited, attrgetter("handler")):
            own = list(group)
            most, rate = own[0].max_concurrency, own[0].rate
            starts_text, places_text, now = self.lock(tx, handler)
            starts = msgspec.json.decode(starts_text, type=Starts)
            places, free_places, free_starts = None, maxsize, maxsize
            if rate:
                starts = within_period(starts, rate, now)
                free_starts = rate.count - sum(count for _, count in starts)
            if most:
                places = Places(places_text, self._leased(tx, handler), now)
                free_places = most - places.held - (places.reserved(worker) if own[0].per_slot > 1 else 0)
                if free_places <= 0:
                    places.refuse(worker)
            usages[handler] = Usage((starts_text, places_text), starts, places)
            for request in own:
                if (limit := min(request.limit, free_places * request.per_slot, free_starts)) > 0:
                    allowed.append(replace(request, limit=limit))
                    free_places, free_starts = free_places - request.slots_for(limit), free_starts - limit
        return allowed, usages

    def spend(
        self, tx: Tx, worker: str, allowed: Sequence[ClaimRequest], usages: dict[str, Usage], claims: Sequence[Claim]
    ) -> None:
        if not usages:
            return
        got = Counter([(claim.handler, claim.queue) for claim in claims])
        for request in allowed:
            if (usage := usages.get(request.handler)) and (jobs := got[request.handler, request.queue]):
                at = claims[0].claimed_at
                if usage.places:
                    usage.places.give((worker, at), request.slots_for(jobs), jobs)
                if request.rate:
                    latest = at + int(START_WITHIN * SECOND) if request.per_slot > 1 else at
                    usage.starts = with_more(usage.starts, request.rate, latest, jobs)
        for handler, usage in usages.items():
            places = usage.places.to_store() if usage.places else None
            starts = msgspec.json.encode(usage.starts).decode()
            if (starts, places) != usage.stored:
                tx.rows(self._update_row, handler=handler, starts=starts, places=places)

    def running(self, tx: Tx, handler: str) -> int:
        """Return how many places are held under the handler's `max_concurrency`."""
        rows = tx.rows(self._select_row, handler=handler)
        _, stored, now = rows[0] if rows else (None, None, 0)
        return Places(stored, self._leased(tx, handler), now).held

    def lock(self, tx: Tx, handler: str) -> Row:
        """Lock the handler's row, and return its `starts`, its `places` and the time."""
        while not (rows := tx.rows(self._lock_row, handler=handler)):
            values = {"app": self.db.app, "handler": handler, "starts": "[]"}
            tx(self.dialect.upsert(self.t.limits, select(*(literal(v).label(k) for k, v in values.items()))))
        return rows[0]

    def _leased(self, tx: Tx, handler: str) -> dict[ClaimKey, int]:
        return {(worker, at): jobs for worker, at, jobs in tx.rows(self._count_running, handler=handler)}

    @cached_property
    def _own_row(self) -> ColumnElement[bool]:
        return (self.t.limits.c.app == self.db.app) & (self.t.limits.c.handler == param("handler", Text))

    @cached_property
    def _select_row(self) -> Query:
        return select(self.t.limits.c.starts, self.t.limits.c.places, self.db.now).where(self._own_row)

    @cached_property
    def _lock_row(self) -> Executable:
        return self._select_row.with_for_update()

    @cached_property
    def _update_row(self) -> Executable:
        row = update(self.t.limits).where(self._own_row)
        return row.values(starts=param("starts", Text), places=param("places", Text))

    @cached_property
    def _count_running(self) -> Executable:
        j = self.t.jobs.c
        running = select(j.worker, j.claimed_at, func.count()).where(j.phase == phase(RUNNING), j.app == self.db.app)
        return running.where(j.handler == param("handler", Text)).group_by(j.worker, j.claimed_at)
