"""Claim as many due jobs as the worker has room for."""

import dataclasses
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from math import inf
from typing import TYPE_CHECKING

from msgspec.structs import replace

from tickwatch.clock import SECOND
from tickwatch.events import ExecutionEnded
from tickwatch.models import MAX_PRIORITY
from tickwatch.repository import Hint
from tickwatch.repository.records import AttemptKind, Claim, ClaimRequest, Outlook
from tickwatch.runtime.loop import Loop
from tickwatch.tasks.handlers import Handler
from tickwatch.worker.claiming.cooldowns import LIMIT_COOLDOWN, Cooldowns
from tickwatch.worker.claiming.due_lanes import DueLanes
from tickwatch.worker.claiming.planner import Candidate, LaneKey, plan_requests
from tickwatch.worker.configuration import WorkerConfiguration
from tickwatch.worker.pool.assignment import Assignment
from tickwatch.worker.pool.durations import Durations
from tickwatch.worker.pool.pool import Pool
from tickwatch.worker.pool.slots import NO_ROOM, Room
from tickwatch.worker.recorder import Recorder

if TYPE_CHECKING:
    from tickwatch.scheduler import Scheduler

# Wake-ups are hints. This is the guarantee.
POLL = 1.0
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
        self._due_lanes = DueLanes(app)
        self._cooldowns = Cooldowns()
        self._durations_of: dict[str, Durations] = defaultdict(Durations)
        self._last_served: dict[str, float] = {}
        self._ran_dry: set[LaneKey] = set()
        # The kinds of job that are due, each with the room that there was for it.
        self._wanting: dict[bool, Room] = {}
        # Whether storing outcomes could let more be claimed. Set before it is known, so that none is missed.
        self._held_back = False
        self._due_before = True
        self._claimed = 0
        self._clock_offset = 0
        # Whether the last claim may have been committed although its answer never came.
        self._unsure = False

    def stored(self, events: Sequence[ExecutionEnded]) -> None:
        """React to outcomes having been stored: a limit or an exclusive job may have made way for others."""
        rested = self._cooldowns.stored(events, time.monotonic())
        if any(event.claim.exclusive or event.status != "success" for event in events):
            self._due_lanes.way_cleared()
            self.loop.wake()
        elif rested or self._held_back:
            self.loop.wake()

    def hint(self, lanes: list[Hint]) -> None:
        self._due_lanes.hint(lanes)
        self.loop.wake()

    def step(self) -> float:
        began = time.monotonic()
        if self._unsure:
            self._release_orphans()
        if self._follow_hint():
            return BREATH
        quiet = not self.pool.held() and not self._recorder.waiting
        outlook = self._due_lanes.look(began, thorough=quiet)
        handlers = self._app.registry.handlers
        due = self._candidates(outlook, handlers)
        self._due_before = bool(due)
        self._due_lanes.plenty &= bool(due)
        if quiet and not due and self._due_lanes.looked_at == began:
            self.idle_at = began
        now = time.monotonic()
        ready = [candidate for candidate in due if not self._cooldowns.applies(candidate, now)]
        requests = self._plan(ready, handlers)
        if requests:
            return 0.0 if self._claim(requests, ready, handlers) else BREATH
        until_next = max(0.001, self._due_lanes.change_at - now)
        return min(until_next, LIMIT_COOLDOWN if len(ready) < len(due) or outlook.blocked else POLL)

    def _follow_hint(self) -> bool:
        """With nothing else due and slots to spare there is nothing to weigh, so a job is claimed without a look."""
        handlers = self._app.registry.handlers
        candidates = self._candidates(self._due_lanes.guess(), handlers)
        if self._due_before or not candidates or self.pool.room(handlers[candidates[0].lane.handler].is_async).idle < 2:
            return False
        requests = [replace(request, limit=1) for request in self._plan(candidates, handlers)]
        # There may be more where that came from, and the next step finds out.
        self._due_before, self._wanting = True, {}
        return bool(requests) and self._claim(requests, candidates, handlers)

    def _room_changed(self) -> None:
        for is_async, before in list(self._wanting.items()):
            room = self.pool.room(is_async)
            if room.exceeds(before) and room.units >= 1 and room.slots > 0:
                self.loop.wake()

    def _candidates(self, outlook: Outlook, handlers: Mapping[str, Handler]) -> list[Candidate]:
        queues = self._configuration.queues
        return [
            Candidate(lane, handler.options, self._durations_of[lane.handler])
            for lane in outlook.lanes
            if (handler := handlers.get(lane.handler))
            and (not queues or lane.queue in queues)
            and (not outlook.maintenance or handler.options.run_in_maintenance_mode)
            and (self.only is None or lane.handler in self.only)
            and lane.priority <= self.max_priority
        ]

    def _plan(self, candidates: list[Candidate], handlers: Mapping[str, Handler]) -> list[ClaimRequest]:
        limit = self._configuration.limit
        # Outcomes must be stored as fast as they come, or a crash would repeat ever more work.
        self._held_back = True
        most = 0 if self._recorder.batches > 1 else inf
        if limit is not None:
            most = min(most, limit - self._claimed + self._recorder.handed_back)
        self._held_back = most < inf
        kinds = defaultdict(list)
        for candidate in candidates:
            kinds[handlers[candidate.lane.handler].is_async].append(candidate)
        # Set before the room is read, so that room freed in between is not missed.
        self._wanting = dict.fromkeys(kinds, NO_ROOM)
        requests: list[ClaimRequest] = []
        for is_async, own in kinds.items():
            room = self._wanting[is_async] = self.pool.room(is_async)
            allowed = dataclasses.replace(room, units=min(room.units, most - sum(each.limit for each in requests)))
            if not is_async and room.warm < 1 <= room.idle and any(each.must_start_at_once for each in own):
                self.pool.grow()
            requests += plan_requests(own, allowed, self._last_served, self._ran_dry)
        if self.max_priority < MAX_PRIORITY:
            return [replace(request, max_priority=self.max_priority) for request in requests]
        return requests

    def _claim(
        self, requests: list[ClaimRequest], candidates: list[Candidate], handlers: Mapping[str, Handler]
    ) -> bool:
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
        self._ran_dry, plenty = set(), True
        for request in requests:
            lane = request.handler, request.queue
            if got[lane]:
                self._last_served[request.queue] = time.monotonic()
            if got[lane] < request.limit:
                self._ran_dry.add(keys[lane])
                if request.max_concurrency or request.rate:
                    self._cooldowns.refused(request.handler, asked_at)
                else:
                    plenty = False
            if request.attempt_kind == AttemptKind.LAST_AFTER_LOSS and got[lane]:
                self._cooldowns.suspect_started(
                    next(each.id for each in claims if (each.handler, each.queue) == lane), now
                )
        self._due_lanes.plenty = plenty
        return len(self._ran_dry) < len(candidates)

    def _assignments(
        self,
        claims: list[Claim],
        requests: list[ClaimRequest],
        handlers: Mapping[str, Handler],
        asked_at: float,
        now: float,
    ) -> list[Assignment]:
        # The answer arrives after the database read its clock, so the largest of similar estimates is the best.
        estimate = claims[0].claimed_at - int(now * SECOND)
        if not 0 < self._clock_offset - estimate <= (now - asked_at) * SECOND:
            self._clock_offset = estimate
        lanes = {}
        for request in requests:
            durations = self._durations_of[request.handler]
            weight = (
                durations.weight if request.attempt_kind == AttemptKind.SPARE and not request.max_concurrency else 1.0
            )
            lanes[request.handler, request.queue] = (
                handlers[request.handler],
                durations,
                weight,
                bool(request.max_concurrency),
            )
        jobs, offset = [], self._clock_offset
        for claim in claims:
            handler, durations, weight, limited = lanes[claim.handler, claim.queue]
            durations.size += (len(claim.args) - durations.size) * 0.2
            jobs.append(
                Assignment(claim, handler, durations, weight, limited or claim.exclusive, now, asked_at, offset)
            )
        return jobs

    def _release_orphans(self) -> None:
        leases = self._app.repository.leases
        ours = {job.claim.id for job in self.pool.held()} | {job_id for job_id, _ in self._recorder.claims()}
        if orphans := [key for key in leases.held_by(self._worker) if key[0] not in ours]:
            leases.release(orphans)
        self._unsure = False
