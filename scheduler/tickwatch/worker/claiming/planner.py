"""Share a worker's room among the lanes that have due jobs.

Queues take turns, so that a flood in one does not hold up another. Within a queue lower priorities go first, and
among equals the lane that has waited longest.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from tickwatch.models import MAX_PRIORITY, Options
from tickwatch.repository.records import AttemptKind, ClaimRequest, Lane
from tickwatch.scheduling.rates import parse_rate
from tickwatch.worker.pool.durations import Durations
from tickwatch.worker.pool.slots import Room

LaneKey = tuple[str, str, int]

# A slot under a fleet-wide limit is given about this many seconds of short jobs with one claim.
SLOT_WORK = 0.02
# Async jobs that share a slot pass through the worker one by one, which takes about this long for each.
ASYNC_HANDOVER = 0.0003
# A slot takes at most this share of a rate's starts with one claim. Those of jobs that are handed back are wasted,
# and all are counted a little late, so a low rate is claimed one job to a slot.
RATE_SHARE = 0.0005


@dataclass(slots=True)
class Candidate:
    lane: Lane
    options: Options
    durations: Durations
    is_async: bool = False

    @property
    def key(self) -> LaneKey:
        return self.lane.handler, self.lane.queue, self.lane.priority

    @property
    def attempt_kind(self) -> AttemptKind:
        if self.lane.attempts + 1 < (self.lane.max_attempts or self.options.max_attempts):
            return AttemptKind.SPARE
        return AttemptKind.LAST_AFTER_LOSS if self.lane.lost else AttemptKind.LAST

    @property
    def must_start_at_once(self) -> bool:
        """A last attempt is spent, and a start is counted against a rate, from the moment of the claim."""
        return self.attempt_kind != AttemptKind.SPARE or self.options.rate_limit is not None

    @property
    def ahead(self) -> bool:
        """Say whether these jobs may be claimed before a slot is free for them."""
        limited = self.options.max_concurrency or self.options.rate_limit
        return self.attempt_kind == AttemptKind.SPARE and not limited and self.durations.weight < 1

    @property
    def per_slot(self) -> int:
        """Return how many jobs may be claimed for each free slot, to run there one after another."""
        options, seconds = self.options, self.durations.seconds
        if self.attempt_kind != AttemptKind.SPARE or not (options.max_concurrency or options.rate_limit):
            return 1
        most = min(SLOT_WORK / (seconds + self.is_async * ASYNC_HANDOVER), self.durations.trusted)
        if options.rate_limit:
            # Async slots are so many that one job each makes a large claim.
            most = 1 if self.is_async else min(most, parse_rate(options.rate_limit).count * RATE_SHARE)
        return max(1, int(most))


def plan_requests(
    candidates: Sequence[Candidate], room: Room, last_served: Mapping[str, float], ran_dry: Collection[LaneKey]
) -> list[ClaimRequest]:
    queues: dict[str, list[Candidate]] = defaultdict(list)
    for candidate in sorted(candidates, key=lambda each: (each.lane.priority, each.lane.run_at)):
        queues[candidate.lane.queue].append(candidate)
    turns = [list(_front(queues[name], ran_dry)) for name in sorted(queues, key=lambda name: last_served.get(name, 0))]
    slots, idle, warm, units = room.slots, room.idle, room.warm, room.units
    requests: list[ClaimRequest] = []
    for turn in zip_longest(*turns):
        for candidate, ceiling, lanes in filter(None, turn):
            durations, share = candidate.durations, 1 / (lanes * len(turns))
            weight = durations.weight if candidate.ahead else 1.0
            most = min(slots / weight + 1e-6, max(units / durations.units, units >= 1))
            if not candidate.ahead:
                most = min(most, idle)
            if most < 1:
                # Its turn is kept, or short jobs would never leave a whole slot free for a long one.
                return requests
            if candidate.must_start_at_once and (most := min(most, warm)) < 1:
                continue
            fair = min(room.slots / weight, room.units / durations.units) * share
            limit = int(min(most, max(1, fair), max(idle, durations.trusted)))
            if candidate.attempt_kind == AttemptKind.LAST_AFTER_LOSS:
                limit = 1
            units_each = min(limit, candidate.options.max_concurrency or limit) * durations.units
            per_slot = max(1, min(candidate.per_slot, int(min(units, room.units * share) / units_each)))
            attempt_kind = AttemptKind.SPARE
            if candidate.must_start_at_once and per_slot == 1:
                attempt_kind = max(candidate.attempt_kind, AttemptKind.LAST)
            requests.append(
                request_for(candidate.lane, candidate.options, limit * per_slot, ceiling, attempt_kind, per_slot)
            )
            slots, units = slots - limit * weight, units - per_slot * units_each
            if not candidate.ahead:
                idle, warm = idle - limit, warm - limit
            if candidate.attempt_kind == AttemptKind.LAST_AFTER_LOSS:
                return requests
    return requests


def _front(lanes: list[Candidate], ran_dry: Collection[LaneKey]) -> Iterator[tuple[Candidate, int, int]]:
    """Yield a queue's most urgent lanes, each with the priority at which another lane has the better right.

    A lane that ran dry last time does not shut out the less urgent, or a trickle would leave slots empty.
    """
    cutoff = next((each.lane.priority for each in lanes if each.key not in ran_dry), MAX_PRIORITY)
    front = [each for each in lanes if each.lane.priority <= cutoff]
    for position, candidate in enumerate(front):
        rival = MAX_PRIORITY if len(lanes) == 1 else lanes[0 if position else 1].lane.priority
        yield candidate, max(candidate.lane.priority, rival), len(front)


def request_for(
    lane: Lane,
    options: Options,
    limit: int,
    max_priority: int = MAX_PRIORITY,
    attempt_kind: AttemptKind = AttemptKind.LAST_AFTER_LOSS,
    per_slot: int = 1,
) -> ClaimRequest:
    return ClaimRequest(
        handler=lane.handler,
        queue=lane.queue,
        limit=limit,
        max_attempts=options.max_attempts,
        max_priority=max_priority,
        attempt_kind=attempt_kind,
        in_maintenance=options.run_in_maintenance_mode,
        max_concurrency=options.max_concurrency,
        rate=parse_rate(options.rate_limit) if options.rate_limit else None,
        per_slot=per_slot,
    )
