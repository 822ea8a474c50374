"""Any sequence of operations on a tree of jobs leaves the store agreeing with a simple model of fan-in."""

from dataclasses import dataclass, field

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tickwatch.repository.records import LEASE
from tickwatch.testing.conformance.rig import Rig, ids, keys
from tickwatch.testing.conformance.workflows import fan_out, park


@dataclass
class Expected:
    parent: int | None = None
    state: str = "pending"
    # None, "children" or "message".
    waits: str | None = None
    claim: object = None
    cancelled: bool = False
    children: list[int] = field(default_factory=list)
    steps: int = 0
    sent: int = 0
    seen: int = 0

    @property
    def finished(self):
        return self.state not in ("pending", "running")


class Workflows(RuleBasedStateMachine):
    def __init__(self, rig):
        super().__init__()
        self.rig = rig
        self.jobs = {}
        self.claims = []

    def teardown(self):
        self.rig.store.close()

    def unfinished(self, job):
        return [each for each in job.children if not self.jobs[each].finished]

    def close(self, job, state):
        job.state, job.waits, job.claim, job.cancelled = state, None, None, False
        for child in self.unfinished(job) if state == "cancelled" else ():
            self.cancel_one(self.jobs[child])
        if (parent := self.jobs.get(job.parent)) and parent.waits == "children" and not self.unfinished(parent):
            parent.waits = None

    def cancel_one(self, job):
        if job.state == "running":
            job.cancelled = True
        else:
            self.close(job, "cancelled")

    def put_back(self, job, waits=None):
        if job.cancelled:
            self.close(job, "cancelled")
        else:
            job.state, job.claim, job.waits = "pending", None, waits

    @initialize()
    def start(self):
        self.jobs[self.rig.add()] = Expected()
        self.claim()

    @rule()
    def claim(self):
        claims = self.rig.claim()
        assert sorted(ids(claims)) == [i for i, job in self.jobs.items() if job.state == "pending" and not job.waits]
        for claim in claims:
            job = self.jobs[claim.id]
            job.state, job.claim, job.seen = "running", claim, job.sent
        self.claims = self.claims[-1:] + [job.claim for job in self.jobs.values() if job.claim]

    @rule(data=st.data(), ending=st.sampled_from(["fan out", "fan out", "receive", "completed", "failed", "hand back"]))
    def end(self, data, ending):
        claim = data.draw(st.sampled_from(self.claims))
        job = self.jobs[claim.id]
        holds, waits = job.claim == claim, None
        if unfinished := self.unfinished(job):
            # A handler that resumes early can do nothing but park again.
            park(self.rig, claim, unfinished=unfinished)
            waits = "children"
        elif ending == "fan out":
            children = fan_out(self.rig, claim, 2, "work", job.steps + 1)
            assert len(children) == 2 * (holds and not job.cancelled)
            self.jobs |= {child: Expected(claim.id) for child in children}
            job.children, job.steps, waits = job.children + children, job.steps + bool(children), "children"
        elif ending == "receive":
            park(self.rig, claim, message="go", messages_seen=job.seen)
            waits = "message" if job.seen == job.sent else None
        elif ending == "hand back":
            self.rig.store.leases.release(keys([claim]))
        else:
            self.rig.finish(claim, "success" if ending == "completed" else "failed", ending)
            if holds:
                self.close(job, "cancelled" if job.cancelled and ending == "failed" else ending)
            return
        if holds:
            self.put_back(job, waits)

    @precondition(lambda self: len(self.jobs) > 2)
    @rule()
    def lose_the_worker(self):
        self.rig.clock.advance(LEASE + 1)
        for claim in self.rig.store.leases.take_expired(100):
            self.rig.finish(claim, "lost", "pending")
            self.put_back(self.jobs[claim.id])

    @rule(data=st.data())
    def send(self, data):
        job = self.jobs[job_id := data.draw(st.sampled_from(list(self.jobs)))]
        assert self.rig.store.steps.send(job_id, "go", "1") == (not job.finished)
        job.sent += not job.finished
        job.waits = None if job.waits == "message" else job.waits

    @precondition(lambda self: len(self.jobs) > 2)
    @rule(data=st.data())
    def cancel(self, data):
        job = self.jobs[job_id := data.draw(st.sampled_from(list(self.jobs)))]
        assert self.rig.store.jobs.cancel(job_id) == (not job.finished)
        if not job.finished:
            self.cancel_one(job)

    def unsuccessful(self, candidates):
        return [each for each in candidates if self.jobs[each].state in ("failed", "cancelled")]

    @precondition(lambda self: self.unsuccessful(self.jobs))
    @rule(data=st.data())
    def retry(self, data):
        below = [job_id := data.draw(st.sampled_from(self.unsuccessful(self.jobs)))]
        assert self.rig.store.jobs.retry(job_id)
        for each in below:
            self.jobs[each].state = "pending"
            below += self.unsuccessful(self.jobs[each].children)
        job = self.jobs[job_id]
        while (job := self.jobs.get(job.parent)) and job.state == "failed" and not self.unsuccessful(job.children):
            job.state = "pending"

    @invariant()
    def every_parent_waits_for_exactly_its_unfinished_children(self):
        stored = sorted(
            (j.id, j.parent_id, j.state, j.wait and (j.wait.kind, j.wait.children)) for j in self.rig.app.jobs.list()
        )
        assert stored == [
            (i, j.parent, j.state, j.waits and (j.waits, len(self.unfinished(j)) * (j.waits == "children")))
            for i, j in self.jobs.items()
        ]


def test_workflows_follow_the_model(open_repository):
    run_state_machine_as_test(
        lambda: Workflows(Rig(open_repository)), settings=settings(max_examples=10, stateful_step_count=40)
    )
