"""Claim as many due jobs as the worker has room for."""

import time
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from math import inf
from typing import TYPE_CHECKING

from msgspec.structs import replace

from tickwatch.clock import SECOND
from tickwatch.events import ExecutionEnded
from tickwatch.handlers import Handler
from tickwatch.loop import Loop
from tickwatch.options import MAX_PRIORITY
from tickwatch.records import LAST_ATTEMPT_AFTER_LOSS, SPARE_ATTEMPTS, Claim, Lane, Outlook, Request
from tickwatch.worker.assignment import Assignment
from tickwatch.worker.configuration import WorkerConfiguration
from tickwatch.worker.pace import Pace
from tickwatch.worker.planner import NO_ROOM, Candidate, LaneKey, Room, plan_requests
from tickwatch.worker.pool import Pool
from tickwatch.worker.recorder import BATCH, Recorder

if TYPE_CHECKING:
    from tickwatch.scheduler import Scheduler

# Wake-ups are hints. This is the guarantee.
POLL = 1.0
# How long a lane that a fleet-wide limit holds back is left alone, unless one of its jobs ends here.
LIMIT_REST = 0.1
# Jobs on their last attempt after a loss start one by one, each when the last has ended or run for this long. One of
# them may be what kills the worker, and should not take the others with it.
SUSPECT_GAP = 1.0
# An outlook this recent is used again while claims come back full.
FRESH = 0.05
# After emptying the lanes, let the jobs get going before looking again.
BREATH = 0.003


class Claimer:
    def __init__(self, app: "Scheduler", worker: str, configuration: WorkerConfiguration, recorder: Recorder) -> None:
        self._app = app
        self._worker = worker
        self._configuration = configuration
        self._recorder = recorder
        self.loop = Loop("claims", self.step, app.events)
        self.pool = Pool(app, configuration, recorder, self._room_changed)
        # Narrows the work to these handlers and priorities.
        self.only: Collection[str] | None = None
        self.max_priority = MAX_PRIORITY
        # When a look last began that found nothing held and nothing due.
        self.idle_at = -inf
        self._paces: dict[str, Pace] = defaultdict(Pace)
        self._last_served: dict[str, float] = {}
        self._ran_dry: set[LaneKey] = set()
        self._refused_at: dict[str, float] = {}
        self._suspect = (0, -inf)
        self._claimed = 0
        self._clock_offset = 0
        # The kinds of job that are due but did not fit, with the room that there was.
        self._wanting: dict[bool, Room] = {}
        self._unblock_at = 0.0
        self._unsure = False
        self._due_before = True
        self._looked = -inf, Outlook(0, [], None, False, False)
        self._plenty = False
        self._hinted_at = -inf
        self._hinted: tuple[str, str] | None = None
        self._stored_at: dict[str, float] = {}

    def stored(self, events: Sequence[ExecutionEnded]) -> None:
        """React to outcomes having been stored: a limit or an exclusive job may have made way for others."""
        handlers = {event.handler for event in events}
        self._stored_at.update(dict.fromkeys(handlers, time.monotonic()))
        freed = not handlers.isdisjoint(self._refused_at)
        for event in events:
            if event.claim.exclusive or event.status != "success" or event.job_id == self._suspect[0]:
                freed, self._unblock_at = True, 0.0
                self._plenty = False
                self._suspect = (0, -inf) if event.job_id == self._suspect[0] else self._suspect
        if freed or self._wanting:
            self.loop.wake()

    def hint(self, lanes: list[tuple[str, str] | None]) -> None:
        self._hinted = lanes[0] if len(lanes) == 1 else None
        self._hinted_at = time.monotonic()
        self.loop.wake()

    def step(self) -> float:
        began = time.monotonic()
        if self._unsure:
            self._release_orphans()
        if self._follow_hint():
            return BREATH
        quiet = not self.pool.held() and not self._recorder.waiting
        outlook = self._look(began, quiet)
        handlers = self._app.registry.handlers
        due = self._candidates(outlook, handlers)
        self._due_before = bool(due)
        if quiet and not due:
            self.idle_at = began
        now = time.monotonic()
        ready = [candidate for candidate in due if not self._must_rest(candidate, now)]
        requests = self._plan(ready, handlers)
        if requests:
            return 0.0 if self._claim(requests, ready, handlers) else BREATH
        until_next = POLL if outlook.next_run_at is None else max(0.001, (outlook.next_run_at - outlook.now) / SECOND)
        return min(until_next, LIMIT_REST if len(ready) < len(due) or outlook.blocked else POLL)

    def _follow_hint(self) -> bool:
        """With nothing else due and slots to spare there is nothing to weigh, so a job is claimed without a look."""
        hinted, self._hinted = self._hinted, None
        if hinted is None or self._due_before:
            return False
        handlers, lane = self._app.registry.handlers, Lane(*hinted, 0, 0, 0, None, False)
        candidates = self._candidates(Outlook(0, [lane], None, False, False), handlers)
        if not candidates or self.pool.room(handlers[lane.handler].is_async).idle < 2:
            return False
        requests = [replace(request, limit=1) for request in self._plan(candidates, handlers)]
        # There may be more where that came from, and the next step finds out.
        self._due_before, self._wanting = True, {}
        return bool(requests) and self._claim(requests, candidates, handlers)

    def _room_changed(self) -> None:
        for is_async, before in list(self._wanting.items()):
            room = self.pool.room(is_async)
            more = (
                room.slots > before.slots
                or room.idle > before.idle
                or room.warm > before.warm
                or room.units > before.units
            )
            if more and room.units >= 1 and room.slots > 0:
                self.loop.wake()

    def _look(self, now: float, quiet: bool) -> Outlook:
        """Return the last outlook if it is fresh and every lane had enough, or else take another."""
        looked_at, outlook = self._looked
        if self._plenty and looked_at > max(self._hinted_at, now - FRESH):
            return outlook
        self._plenty = False
        self._looked = now, self._look_afresh(now, quiet)
        return self._looked[1]

    def _look_afresh(self, now: float, quiet: bool) -> Outlook:
        claims = self._app.repository.claims
        outlook = claims.outlook()
        matured = outlook.next_run_at is not None and outlook.next_run_at <= outlook.now
        if matured or (outlook.blocked and (quiet or now >= self._unblock_at)):
            self._unblock_at = now + LIMIT_REST
            if claims.promote():
                return claims.outlook()
        return outlook

    def _candidates(self, outlook: Outlook, handlers: Mapping[str, Handler]) -> list[Candidate]:
        queues = self._configuration.queues
        return [
            Candidate(lane, handler.options, self._paces[lane.handler])
            for lane in outlook.lanes
            if (handler := handlers.get(lane.handler))
            and (not queues or lane.queue in queues)
            and (not outlook.maintenance or handler.options.run_in_maintenance_mode)
            and (self.only is None or lane.handler in self.only)
            and lane.priority <= self.max_priority
        ]

    def _must_rest(self, candidate: Candidate, now: float) -> bool:
        after_suspect = candidate.caution == LAST_ATTEMPT_AFTER_LOSS and now < self._suspect[1] + SUSPECT_GAP
        handler = candidate.lane.handler
        return after_suspect or self._refused_at.get(handler, 0) > max(
            now - LIMIT_REST, self._stored_at.get(handler, 0)
        )

    def _plan(self, candidates: list[Candidate], handlers: Mapping[str, Handler]) -> list[Request]:
        limit = self._configuration.limit
        # Outcomes must be stored as fast as they come, or a crash would repeat ever more work.
        most = 0 if self._recorder.waiting > BATCH else inf
        if limit is not None:
            most = min(most, limit - self._claimed + self._recorder.handed_back)
        kinds = defaultdict(list)
        for candidate in candidates:
            kinds[handlers[candidate.lane.handler].is_async].append(candidate)
        # Set before the room is read, so that room freed in between is not missed.
        self._wanting = dict.fromkeys(kinds, NO_ROOM)
        requests: list[Request] = []
        for is_async, own in kinds.items():
            room = self._wanting[is_async] = self.pool.room(is_async)
            allowed = Room(
                room.slots, room.idle, room.warm, min(room.units, most - sum(request.limit for request in requests))
            )
            if not is_async and room.warm < 1 <= room.idle and any(each.must_start_at_once for each in own):
                self.pool.grow()
            requests += plan_requests(own, allowed, self._last_served, self._ran_dry)
        if self.max_priority < MAX_PRIORITY:
            return [replace(request, max_priority=self.max_priority) for request in requests]
        return requests

    def _claim(self, requests: list[Request], candidates: list[Candidate], handlers: Mapping[str, Handler]) -> bool:
        """Claim and pass on jobs. Returns whether more are likely to be waiting."""
        asked_at, self._unsure = time.monotonic(), True
        claims = self._app.repository.claims.claim(self._worker, requests)
        now = time.monotonic()
        if claims:
            self.pool.add(self._assignments(claims, requests, handlers, asked_at, now))
        self._unsure = False
        self._claimed += len(claims)
        got = Counter([(claim.handler, claim.queue) for claim in claims])
        keys = {candidate.key[:2]: candidate.key for candidate in candidates}
        self._ran_dry = set()
        for request in requests:
            lane = request.handler, request.queue
            if got[lane]:
                self._last_served[request.queue] = time.monotonic()
            if got[lane] < request.limit:
                self._ran_dry.add(keys[lane])
                if request.max_concurrency or request.rate:
                    self._refused_at[request.handler] = asked_at
            if request.caution == LAST_ATTEMPT_AFTER_LOSS and got[lane]:
                self._suspect = (next(claim.id for claim in claims if (claim.handler, claim.queue) == lane), now)
        self._plenty = not self._ran_dry
        return len(self._ran_dry) < len(candidates)

    def _assignments(
        self, claims: list[Claim], requests: list[Request], handlers: Mapping[str, Handler], asked_at: float, now: float
    ) -> list[Assignment]:
        # The answer arrives after the database read its clock, so the largest of similar estimates is the best.
        estimate = claims[0].claimed_at - int(now * SECOND)
        if not 0 < self._clock_offset - estimate <= (now - asked_at) * SECOND:
            self._clock_offset = estimate
        lanes = {}
        for request in requests:
            pace = self._paces[request.handler]
            weight = pace.weight if request.caution == SPARE_ATTEMPTS and not request.max_concurrency else 1.0
            lanes[request.handler, request.queue] = (
                handlers[request.handler],
                pace,
                weight,
                bool(request.max_concurrency),
            )
        jobs, offset = [], self._clock_offset
        for claim in claims:
            handler, pace, weight, limited = lanes[claim.handler, claim.queue]
            pace.size += (len(claim.args) - pace.size) * 0.2
            jobs.append(Assignment(claim, handler, pace, weight, limited or claim.exclusive, now, asked_at, offset))
        return jobs

    def _release_orphans(self) -> None:
        """A claim may have been committed although its answer never came."""
        leases = self._app.repository.leases
        ours = {job.claim.id for job in self.pool.held()} | {job_id for job_id, _ in self._recorder.claims()}
        if orphans := [key for key in leases.held_by(self._worker) if key[0] not in ours]:
            leases.release(orphans)
        self._unsure = False
