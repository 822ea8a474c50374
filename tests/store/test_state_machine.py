"""Any sequence of operations leaves the store agreeing with a model that is simple enough to trust."""

from dataclasses import dataclass

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test

from tickwatch.clock import SECOND
from tickwatch.repository.records import LEASE
from tickwatch.testing.conformance.rig import Rig, ids, keys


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


class Jobs(RuleBasedStateMachine):
    def __init__(self, rig):
        super().__init__()
        self.rig = rig
        self.jobs = {}
        self.keys = {}
        self.claims = []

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

    @rule(seconds=st.sampled_from([1, 6, 11]))
    def wait(self, seconds):
        self.rig.clock.advance(seconds)

    @precondition(lambda self: self.jobs)
    @rule(limit=st.integers(1, 3))
    def claim(self, limit):
        now = self.rig.clock()
        due = sorted(
            (j.priority, j.run_at, i) for i, j in self.jobs.items() if j.state == "pending" and j.run_at <= now
        )
        claims = self.rig.claim(limit=limit)
        assert ids(claims) == [job_id for _, _, job_id in due[:limit]]
        for claim in claims:
            job = self.jobs[claim.id]
            job.state, job.claim, job.lease_until = "running", claim, now + LEASE * SECOND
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

    @precondition(lambda self: self.claims)
    @rule(data=st.data())
    def renew(self, data):
        claim = self.some(data, self.claims)
        job = self.jobs[claim.id]
        assert self.rig.store.leases.renew(keys([claim])) == [claim.id] * (job.claim == claim)
        if job.claim == claim:
            job.lease_until = self.rig.clock() + LEASE * SECOND

    @precondition(lambda self: self.claims)
    @rule(data=st.data())
    def hand_back(self, data):
        claim = self.some(data, self.claims)
        self.rig.store.leases.release(keys([claim]))
        if (job := self.jobs[claim.id]).claim == claim:
            job.state, job.claim, job.attempts = "cancelled" if job.cancelled else "pending", None, job.attempts - 1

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
        job.state = "cancelled" if job.state == "pending" else job.state

    @precondition(lambda self: self.jobs)
    @rule(data=st.data())
    def retry(self, data):
        job = self.jobs[job_id := self.some(data, self.jobs)]
        allowed = job.state in ("failed", "cancelled")
        assert self.rig.store.jobs.retry(job_id) == allowed
        if allowed:
            job.state, job.run_at, job.cancelled = "pending", self.rig.clock(), False

    @invariant()
    def every_job_is_in_its_one_state(self):
        stored = sorted((job.id, job.state, job.attempts) for job in self.rig.app.jobs.list())
        assert stored == [(job_id, job.state, job.attempts) for job_id, job in self.jobs.items()]
        assert len(self.rig.store.history.executions(None, 999)) == sum(job.executions for job in self.jobs.values())


def test_the_store_follows_the_model(open_repository):
    run_state_machine_as_test(
        lambda: Jobs(Rig(open_repository)), settings=settings(max_examples=12, stateful_step_count=40)
    )
