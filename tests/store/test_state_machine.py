"""Any sequence of operations leaves the store agreeing with a model that is simple enough to trust."""

from dataclasses import dataclass

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from tickwatch.clock import SECOND, to_instant
from tickwatch.repository.records import LEASE, LIMITED_LEASE, NewJob
from tickwatch.testing.conformance.rig import START, Rig, ids, keys


@dataclass
class Expected:
    priority: int
    run_at: int
    state: str = "pending"
    attempts: int = 0
    executions: int = 0
    claim: object = None
    lease_until: int = 0
    cancelled: bool = False
    tenant: str | None = None
    placed: bool = False
    # Whether it has been due and without a place when workers looked.
    held: bool = False
    enqueued_at: int = 0
    expires_at: int | None = None
    # Whether it has been put back or closed, after which no request joins it.
    used: bool = False
    # For a backfilled job: its tick, and whether it still stands aside.
    tick: int | None = None
    deferred: bool = False

    @property
    def lease(self):
        return (LIMITED_LEASE if self.tenant or self.tick else LEASE) * SECOND


UNFINISHED = ("pending", "running")
LIMITS = {"x": 1, "y": 2}


class Jobs(RuleBasedStateMachine):
    def __init__(self, rig):
        super().__init__()
        self.rig = rig
        self.jobs = {}
        self.keys = {}
        self.claims = []
        self.twins = {}
        self.paused = False

    def teardown(self):
        self.rig.store.close()

    def some(self, data, items):
        return data.draw(st.sampled_from(list(items)))

    @rule(priority=st.integers(0, 2), delay=st.sampled_from([0, 0, 5]), key=st.sampled_from([None, None, "a", "b"]))
    def enqueue(self, priority, delay, key):
        job_id = self.rig.add(priority=priority, delay=delay * SECOND, key=key)
        if key in self.keys:
            assert job_id == self.keys[key]
            return
        assert job_id not in self.jobs
        self.jobs[job_id] = Expected(priority, self.rig.clock() + delay * SECOND)
        if key:
            self.keys[key] = job_id

    @rule(
        tenant=st.sampled_from([None, "x", "x", "y"]),
        unique=st.sampled_from([None, None, "doc"]),
        debounce=st.sampled_from([0, 2 * SECOND]),
        expires=st.sampled_from([None, None, 8 * SECOND]),
    )
    def enqueue_with_rules(self, tenant, unique, debounce, expires):
        now, debounce = self.rig.clock(), debounce if unique else 0
        rules = {"unique": unique, "debounce": debounce, "expires": expires}
        job_id = self.rig.add(concurrency_key=tenant, key_limit=LIMITS.get(tenant, 1), **rules)
        twin = self.jobs.get(self.twins.get(unique))
        if twin and twin.state == "pending" and not twin.used:
            assert job_id == self.twins[unique]
            run_at = min(now + debounce, twin.enqueued_at + 10 * debounce)
            if debounce and (run_at > now or tenant != twin.tenant):
                left = twin.tenant if twin.placed or twin.held else None
                twin.tenant, twin.placed, twin.held, twin.run_at = tenant, False, False, run_at
                twin.expires_at = expires and run_at + expires
                self.admit(left)
            return
        assert job_id not in self.jobs
        due = now + debounce
        self.jobs[job_id] = Expected(0, due, tenant=tenant, enqueued_at=now, expires_at=expires and due + expires)
        if unique:
            self.twins[unique] = job_id

    @rule(minutes=st.integers(1, 3), rerun=st.booleans())
    def backfill(self, minutes, rerun):
        tick = to_instant(START) - minutes * 60 * SECOND
        fields = {"tick": tick, "run_at": tick, "exclusive": True, "backfill": True, "deferred": True}
        stored = self.rig.store.ticks.backfill([NewJob(task="work", handler="work", queue="main", **fields)], rerun)
        covering = UNFINISHED if rerun else (*UNFINISHED, "completed")
        assert len(stored) == (not any(job.tick == tick and job.state in covering for job in self.jobs.values()))
        for _, receipt in stored:
            self.jobs[receipt.ids[0]] = Expected(0, tick, tick=tick, deferred=True)

    def admit(self, tenant, arrived=()):
        now = self.rig.clock()
        own = {i: j for i, j in self.jobs.items() if tenant and j.tenant == tenant and j.state in UNFINISHED}
        line = sorted((j.run_at, i) for i, j in own.items() if not j.placed and j.run_at <= now)
        for _, i in line[: LIMITS.get(tenant, 0) - sum(j.placed for j in own.values())]:
            own[i].placed, own[i].held, own[i].run_at = True, False, own[i].run_at if i in arrived else now

    def leave(self, *jobs):
        """Have jobs give up their places."""
        for job in jobs:
            job.placed = job.held = False
        for tenant in {job.tenant for job in jobs}:
            self.admit(tenant)

    def close(self, *jobs):
        for job in jobs:
            job.used, job.expires_at = True, None
        self.leave(*jobs)

    def promote(self):
        now = self.rig.clock()
        backfilled = [job for job in self.jobs.values() if job.tick and job.state in UNFINISHED]
        if backfilled and all(job.deferred for job in backfilled):
            oldest = min(backfilled, key=lambda job: job.tick)
            oldest.deferred, oldest.run_at = False, now
        waiting = {i: j for i, j in self.jobs.items() if j.tenant and j.state == "pending" and not (j.placed or j.held)}
        arrived = {i: j for i, j in waiting.items() if j.run_at <= now}
        for tenant in {job.tenant for job in arrived.values()}:
            self.admit(tenant, arrived)
        for job in arrived.values():
            job.held = not job.placed

    def is_late(self, job):
        return job.state == "pending" and job.expires_at is not None and job.expires_at <= self.rig.clock()

    @precondition(lambda self: any(map(self.is_late, self.jobs.values())))
    @rule()
    def expire(self):
        late = {i: job for i, job in self.jobs.items() if self.is_late(job)}
        assert {each.job_id for each in self.rig.store.claims.expire(100)} == late.keys()
        for job in late.values():
            job.state = "cancelled"
        self.close(*late.values())

    @rule(paused=st.sampled_from([False, False, True]))
    def pause(self, paused):
        self.rig.store.claims.set_paused("main", paused)
        self.paused = paused

    @invariant()
    def no_key_is_stuck_or_over_its_limit(self):
        running = [job.concurrency_key for job in self.rig.app.jobs.list("running")]
        assert all(running.count(tenant) <= limit for tenant, limit in LIMITS.items())
        assert sum(lane.held for lane in self.rig.store.jobs.backlog()) == sum(job.held for job in self.jobs.values())

    @rule(seconds=st.sampled_from([1, 6, 11, 61]))
    def wait(self, seconds):
        self.rig.clock.advance(seconds)

    @precondition(lambda self: self.jobs)
    @rule(limit=st.integers(1, 3))
    def claim(self, limit):
        now = self.rig.clock()
        self.promote()
        due = sorted(
            (j.priority, j.run_at, i)
            for i, j in self.jobs.items()
            if j.state == "pending" and j.run_at <= now and (j.placed or not j.tenant) and not j.deferred
        )
        claims = self.rig.claim(limit=limit)
        assert ids(claims) == [
            job_id for _, _, job_id in due[:limit] if not self.paused and not self.is_late(self.jobs[job_id])
        ]
        for claim in claims:
            job = self.jobs[claim.id]
            job.state, job.claim, job.lease_until = "running", claim, now + job.lease
            job.attempts += 1
        self.claims += claims

    @precondition(lambda self: self.claims)
    @rule(
        data=st.data(), ending=st.sampled_from([("success", "completed"), ("failed", "pending"), ("failed", "failed")])
    )
    def finish(self, data, ending):
        self.end(self.some(data, self.claims), *ending, retry_in=3)

    def end(self, claim, status, state, retry_in):
        self.rig.finish(claim, status, state, retry_in=retry_in)
        job = self.jobs[claim.id]
        if job.claim == claim:
            job.state = "cancelled" if job.cancelled and status != "success" else state
            job.claim, job.executions = None, job.executions + 1
            job.run_at = self.rig.clock() + retry_in * SECOND if retry_in else job.run_at
            job.used, job.expires_at = True, None
            if retry_in or job.state != "pending":
                self.leave(job)

    @precondition(lambda self: self.claims)
    @rule(data=st.data())
    def renew(self, data):
        claim = self.some(data, self.claims)
        job = self.jobs[claim.id]
        assert self.rig.store.leases.renew(keys([claim])) == [claim.id] * (job.claim == claim)
        if job.claim == claim:
            job.lease_until = self.rig.clock() + job.lease

    @precondition(lambda self: self.claims)
    @rule(data=st.data())
    def hand_back(self, data):
        claim = self.some(data, self.claims)
        self.rig.store.leases.release(keys([claim]))
        if (job := self.jobs[claim.id]).claim == claim:
            job.state, job.claim, job.attempts = "cancelled" if job.cancelled else "pending", None, job.attempts - 1
            if job.cancelled:
                self.close(job)

    @precondition(lambda self: self.claims)
    @rule()
    def reap(self):
        expired = [i for i, job in self.jobs.items() if job.claim and job.lease_until < self.rig.clock()]
        taken = self.rig.store.leases.take_expired(100)
        assert sorted(ids(taken)) == expired
        for claim in taken:
            self.jobs[claim.id].claim = claim
            self.end(claim, "lost", "pending", retry_in=0)

    @precondition(lambda self: self.jobs)
    @rule(data=st.data())
    def cancel(self, data):
        job = self.jobs[job_id := self.some(data, self.jobs)]
        assert self.rig.store.jobs.cancel(job_id) == (job.state in ("pending", "running"))
        job.cancelled = job.cancelled or job.state == "running"
        if job.state == "pending":
            job.state = "cancelled"
            self.close(job)

    @precondition(lambda self: self.jobs)
    @rule(data=st.data())
    def retry(self, data):
        job = self.jobs[job_id := self.some(data, self.jobs)]
        allowed = job.state in ("failed", "cancelled")
        assert self.rig.store.jobs.retry(job_id) == allowed
        if allowed:
            job.state, job.run_at, job.cancelled = "pending", self.rig.clock(), False
            job.used, job.deferred = job.executions > 0, job.tick is not None

    @invariant()
    def every_job_is_in_its_one_state(self):
        stored = sorted((job.id, job.state, job.attempts) for job in self.rig.app.jobs.list())
        assert stored == [(job_id, job.state, job.attempts) for job_id, job in self.jobs.items()]
        assert len(self.rig.store.history.executions(None, 999)) == sum(job.executions for job in self.jobs.values())


def test_the_store_follows_the_model(open_repository):
    run_state_machine_as_test(
        lambda: Jobs(Rig(open_repository)), settings=settings(max_examples=12, stateful_step_count=40)
    )
