"""Claim as many due jobs as the worker has room for."""

import dataclasses
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping
from math import inf

from msgspec.structs import replace

from tickwatch.models import MAX_PRIORITY
from tickwatch.repository import ScheduleRepository
from tickwatch.repository.records import AttemptKind, ClaimRequest, Outlook
from tickwatch.runtime.bus import Events
from tickwatch.runtime.loop import Loop
from tickwatch.tasks.handlers import Handler
from tickwatch.tasks.registry import Registry
from tickwatch.worker.claiming.cooldowns import LIMIT_COOLDOWN, Cooldowns
from tickwatch.worker.claiming.due_lanes import DueLanes
from tickwatch.worker.claiming.leasing import Leasing
from tickwatch.worker.claiming.messages import Hinted, Message, Scope, Stored
from tickwatch.worker.claiming.planner import Candidate, LaneKey, plan_requests
from tickwatch.worker.configuration import WorkerConfiguration
from tickwatch.worker.pool.pool import Pool
from tickwatch.worker.recorder import Recorder

# The longest time between two looks. Hints only make it shorter, so a lost hint costs no more than this.
POLL = 1.0
# After a claim that emptied the lanes, the new jobs get this long to start before the next look.
PAUSE_WHEN_EMPTIED = 0.003
# The recorder keeps up as long as no batch of outcomes has been due for longer than this.
KEEPING_UP = 0.08


class Claimer:
    """Its state belongs to the thread of `loop`. Other threads call only `send`.

    `on_idle` gets the time at which a look began that found nothing held and nothing due.
    """

    def __init__(
        self,
        worker: str,
        configuration: WorkerConfiguration,
        repository: ScheduleRepository,
        registry: Registry,
        events: Events,
        pool: Pool,
        recorder: Recorder,
        on_idle: Callable[[float], None],
    ) -> None:
        self._configuration = configuration
        self._registry = registry
        self._pool = pool
        self._recorder = recorder
        self._on_idle = on_idle
        self._messages: deque[Message] = deque()
        self.loop = Loop("claims", self.step, events)

        self._leasing = Leasing(repository, worker, pool, recorder)
        self._due_lanes = DueLanes(repository, events)
        self._cooldowns = Cooldowns()
        self._scope = Scope()
        self._look_at = -inf
        self._last_served: dict[str, float] = {}
        self._ran_dry: set[LaneKey] = set()
        # Whether the last plan was limited by outcomes that had not been stored.
        self._waits_for_recorder = False
        self._anything_was_due = True

    def send(self, message: Message) -> None:
        self._messages.append(message)
        self.loop.wake()

    def step(self) -> float:
        while self._messages:
            if self._receive(self._messages.popleft()):
                self._look_at = -inf
        if time.monotonic() >= self._look_at:
            pause = self._look_and_claim()
            self._look_at = time.monotonic() + pause
        return self._look_at - time.monotonic()

    def _receive(self, message: Message) -> bool:
        """Take in a message, and say whether it is a reason to look for jobs now."""
        match message:
            case Hinted(lanes):
                self._due_lanes.hint(lanes)
            case Scope():
                self._scope = message
            case Stored(events):
                cooldown_ended = self._cooldowns.stored(events, time.monotonic())
                if not any(
                    event.claim.exclusive
                    or event.claim.concurrency_key
                    or event.claim.parent_id
                    or event.status != "success"
                    for event in events
                ):
                    return cooldown_ended or self._waits_for_recorder
                self._due_lanes.outdate()
        return True

    def _look_and_claim(self) -> float:
        """Return the seconds until the next look."""
        began, handlers = time.monotonic(), self._registry.handlers
        self._leasing.release_unanswered()
        if self._follow_hint(handlers):
            return PAUSE_WHEN_EMPTIED
        holds_nothing = not self._pool.held() and not self._recorder.waiting
        outlook = self._due_lanes.look(began, thorough=holds_nothing)
        due = self._candidates(outlook, handlers)
        self._anything_was_due = bool(due)
        self._due_lanes.reusable &= bool(due)
        if holds_nothing and not due and self._due_lanes.looked_at == began:
            self._on_idle(began)
        now = time.monotonic()
        ready = [candidate for candidate in due if not self._cooldowns.applies(candidate, now)]
        if requests := self._plan(ready, handlers):
            return 0.0 if self._claim(requests, ready, handlers) else PAUSE_WHEN_EMPTIED
        until_next = max(0.001, self._due_lanes.change_at - now)
        return min(until_next, LIMIT_COOLDOWN if len(ready) < len(due) or outlook.blocked else POLL)

    def _follow_hint(self, handlers: Mapping[str, Handler]) -> bool:
        """Claim one job of the hinted lane without a look, if nothing else was due and slots are to spare."""
        candidates = self._candidates(self._due_lanes.guess(), handlers)
        if self._anything_was_due or not candidates:
            return False
        is_async = handlers[candidates[0].lane.handler].is_async
        if self._pool.room([is_async])[is_async].idle < 2:
            return False
        requests = [replace(request, limit=1, per_slot=1) for request in self._plan(candidates, handlers)]
        # The lane may hold more jobs, so the next step takes a real look. More room is no reason to take it sooner.
        self._anything_was_due = True
        self._pool.room([])
        return bool(requests) and self._claim(requests, candidates, handlers)

    def _candidates(self, outlook: Outlook, handlers: Mapping[str, Handler]) -> list[Candidate]:
        queues, scope = self._configuration.queues, self._scope
        return [
            Candidate(lane, handler.options, self._pool.durations(lane.handler), handler.is_async)
            for lane in outlook.lanes
            if (handler := handlers.get(lane.handler))
            and (not queues or lane.queue in queues)
            and lane.queue not in outlook.paused
            and (not outlook.maintenance or handler.options.run_in_maintenance_mode)
            and (scope.handlers is None or lane.handler in scope.handlers)
            and lane.priority <= scope.max_priority
        ]

    def _plan(self, candidates: list[Candidate], handlers: Mapping[str, Handler]) -> list[ClaimRequest]:
        # Outcomes must be stored as fast as they come, or a crash would repeat ever more work.
        # While that is so, one batch may be on its way to the database and the next filling up.
        most = 0 if self._recorder.batches > (1 if self._recorder.overdue_by > KEEPING_UP else 2) else inf
        if self._configuration.limit is not None:
            most = min(most, self._configuration.limit - self._leasing.taken)
        self._waits_for_recorder = most < inf
        kinds = defaultdict(list)
        for candidate in candidates:
            kinds[handlers[candidate.lane.handler].is_async].append(candidate)
        requests: list[ClaimRequest] = []
        for is_async, room in self._pool.room(kinds).items():
            allowed = dataclasses.replace(room, units=min(room.units, most - sum(each.limit for each in requests)))
            # After a claim that came back full, more children would make the next one larger.
            too_few = room.warm < room.idle and (room.warm < 1 or (self._due_lanes.reusable and not self._ran_dry))
            if not is_async and too_few and any(each.must_start_at_once for each in kinds[is_async]):
                self._pool.grow()
            requests += plan_requests(kinds[is_async], allowed, self._last_served, self._ran_dry)
        if self._scope.max_priority < MAX_PRIORITY:
            return [replace(request, max_priority=self._scope.max_priority) for request in requests]
        return requests

    def _claim(
        self, requests: list[ClaimRequest], candidates: list[Candidate], handlers: Mapping[str, Handler]
    ) -> bool:
        """Lease jobs, and note which lanes ran dry. Returns whether more jobs are likely to be waiting."""
        asked_at = time.monotonic()
        claims = self._leasing.lease(requests, handlers)
        got = Counter({(request.handler, request.queue): request.limit for request in requests})
        if len(claims) < got.total():
            got = Counter([(claim.handler, claim.queue) for claim in claims])
        keys = {candidate.key[:2]: candidate.key for candidate in candidates}
        self._ran_dry, self._due_lanes.reusable = set(), True
        for request in requests:
            lane = request.handler, request.queue
            if got[lane]:
                self._last_served[request.queue] = time.monotonic()
            if got[lane] < request.limit:
                self._ran_dry.add(keys[lane])
                if request.max_concurrency or request.rate:
                    self._cooldowns.refused(request.handler, asked_at)
                else:
                    self._due_lanes.reusable = False
            if request.attempt_kind == AttemptKind.LAST_AFTER_LOSS and got[lane]:
                suspect = next(claim for claim in claims if (claim.handler, claim.queue) == lane)
                self._cooldowns.suspect_started(suspect.id, time.monotonic())
        return len(self._ran_dry) < len(candidates)
