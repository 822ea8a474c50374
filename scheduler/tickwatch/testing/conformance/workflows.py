"""Saved steps, parked jobs, children and messages."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest

from tickwatch.clock import SECOND
from tickwatch.repository.records import LEASE, Children, Claim, NewJob, Outcome, Park, SavedStep
from tickwatch.repository.steps import Checkpoint, unpack_ids
from tickwatch.testing.conformance.rig import Opener, Rig, ids, keys


def park(rig: Rig, claim: Claim, *steps: SavedStep, **fields: Any) -> list[Outcome]:
    outcome = Outcome(claim, "parked", "pending", rig.clock(), 0.5, refund=True, steps=steps, park=Park(**fields))
    return rig.store.claims.finish([outcome])


def fan_out(rig: Rig, claim: Claim, count: int, handler: str = "child", number: int = 1) -> list[int]:
    """Park a job on new children, and return their ids, or none if its claim no longer holds."""
    child = NewJob(task=handler, handler=handler, queue="main", parent_id=claim.id)
    children = Children(number, child, [f'{{"n":{n}}}' for n in range(count)])
    stored = park(rig, claim, SavedStep(number, "map", handler, number - 1, "open"), children=[children])
    return [job_id for outcome in stored for receipt in outcome.receipts for job_id in receipt.ids]


def _running(rig: Rig) -> Claim:
    rig.add()
    return rig.claim()[0]


class WorkflowConformance:
    @pytest.fixture
    def rig(self, open_repository: Opener) -> Rig:
        return Rig(open_repository)

    def test_only_a_claim_that_holds_can_save_steps_and_a_repeat_changes_nothing(self, rig: Rig) -> None:
        claim, steps = _running(rig), rig.store.steps
        step = SavedStep(1, "step", "é", 0, "done", '"a\\u0000b"', started_at=1, ends_at=2)
        saving = Checkpoint(claim.id, claim.token, [step])
        stale = Checkpoint(claim.id, claim.token - 1, [SavedStep(2, "step", "b", 0, "done")])
        assert steps.save([saving, stale]) == steps.save([saving]) == set(keys([claim]))
        assert steps.load({claim.id: claim.token}) == {claim.id: [step]}
        rig.store.leases.release(keys([claim]))
        [again] = rig.claim()
        assert (bool(claim.has_steps), again.has_steps, steps.load({claim.id: again.token})) == (False, True, {})

    def test_a_park_stores_its_children_once_and_uses_no_attempt(self, rig: Rig) -> None:
        claim = _running(rig)
        children = fan_out(rig, claim, 3)
        assert fan_out(rig, claim, 3) == []
        jobs = [(job.id, job.args, job.parent_id) for job in rig.app.jobs.list(task="child")]
        assert sorted(jobs) == [(job_id, {"n": n}, claim.id) for n, job_id in enumerate(children)]
        assert unpack_ids(rig.store.steps.load({claim.id: 0})[claim.id][0].children) == children
        assert (rig.app.jobs.get(claim.id).attempts, rig.claim()) == (0, [])

    def test_a_parent_is_due_only_when_its_last_child_has_ended_in_whatever_way(self, rig: Rig) -> None:
        parent = _running(rig)
        *_, waiting = fan_out(rig, parent, 5)
        done, retried, handed_back, lost = rig.claim("child", limit=4)
        rig.finish(done)
        rig.finish(done)
        rig.finish(retried, "failed", "pending", retry_in=5)
        rig.store.jobs.cancel(waiting)
        rig.store.jobs.cancel(handed_back.id)
        rig.store.leases.release(keys([handed_back]))
        rig.clock.advance(LEASE + 1)
        rig.finish(rig.store.leases.take_expired(9)[0], "lost", "failed")
        rig.finish(lost)
        assert (rig.claim(), rig.store.steps.stalled(0)) == ([], [])
        rig.finish(rig.claim("child")[0])
        assert [(claim.id, claim.attempt) for claim in rig.claim()] == [(parent.id, 1)]

    def test_children_that_end_at_the_same_moment_are_all_counted(self, rig: Rig) -> None:
        parents = [_running(rig) for _ in range(4)]
        for parent in parents:
            fan_out(rig, parent, 6)
        with ThreadPoolExecutor(6) as threads:
            list(threads.map(rig.finish, rig.claim("child")))
        assert sorted(ids(rig.claim())) == ids(parents)

    def test_a_park_on_children_that_have_ended_meanwhile_is_due_at_once(self, rig: Rig) -> None:
        other = _running(rig)
        rig.finish(other)
        parent = _running(rig)
        park(rig, parent, unfinished=[other.id])
        assert ids(rig.claim()) == [parent.id]

    def test_a_job_that_was_cancelled_while_it_ran_starts_no_children(self, rig: Rig) -> None:
        parent = _running(rig)
        rig.store.jobs.cancel(parent.id)
        assert (fan_out(rig, parent, 2), rig.state(parent.id), rig.claim("child")) == ([], "cancelled", [])

    def test_cancelling_a_parent_closes_its_waiting_children_and_flags_the_running(self, rig: Rig) -> None:
        parent = _running(rig)
        _, waiting = fan_out(rig, parent, 2)
        [running] = rig.claim("child", limit=1)
        rig.store.jobs.cancel(parent.id)
        assert (rig.state(waiting), rig.store.leases.held_by("a")) == ("cancelled", {keys([running])[0]: True})

    @pytest.mark.parametrize("count", [3, 250])
    def test_a_failed_parent_revives_only_when_its_last_unsuccessful_child_is_retried(
        self, rig: Rig, count: int
    ) -> None:
        parent, jobs = _running(rig), rig.store.jobs
        failed, cancelled, *others = fan_out(rig, parent, count)
        rig.finish(rig.claim("child", limit=1)[0], "failed", "failed")
        jobs.cancel_many([cancelled, *others], running_too=False)
        rig.finish(rig.claim()[0], "failed", "failed")
        states = []
        for some in (others, [cancelled], [failed]):
            jobs.retry_many(some, rig.clock())
            states.append(rig.state(parent.id))
        assert states == ["failed", "failed", "pending"]

    @pytest.mark.parametrize("lasts", [None, 60 * SECOND])
    def test_a_message_wakes_its_job_whether_it_comes_before_or_after_the_park(
        self, rig: Rig, lasts: int | None
    ) -> None:
        claim, send = _running(rig), rig.store.steps.send
        assert send(claim.id, "go", "1")
        park(rig, claim, message="go", lasts=lasts)
        [claim] = rig.claim()
        park(rig, claim, message="go", lasts=lasts, messages_seen=1)
        assert (send(claim.id, "Go", "2"), rig.claim()) == (True, [])
        send(claim.id, "go", "3")
        rig.finish(rig.claim()[0])
        assert not send(claim.id, "go", "4")
