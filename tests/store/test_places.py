"""Claims of several jobs to a slot, under `max_concurrency` and `rate_limit`."""

import pytest

from tickwatch.repository.records import START_WITHIN, Rate
from tickwatch.testing.conformance.rig import Rig


@pytest.fixture
def rig(open_repository):
    rig = Rig(open_repository)
    for _ in range(40):
        rig.add()
    return rig


def test_a_claim_holds_a_place_for_each_slot_and_none_more_than_it_has_jobs_left(rig):
    claims = rig.claim(limit=6, per_slot=3, max_concurrency=4)
    # The clock stands still, so these two claims have the same worker and time.
    claims += rig.claim(limit=1, max_concurrency=4)
    assert (len(claims), rig.store.diagnostics.running("work")) == (7, 3)
    assert len(rig.claim(worker="b", per_slot=5, max_concurrency=4)) == 5
    for claim in claims[:4]:
        rig.finish(claim)
    assert rig.claim(worker="c", max_concurrency=4) == []
    rig.finish(claims[4])
    assert len(rig.claim(worker="c", max_concurrency=4)) == 1


def test_a_place_is_left_for_a_worker_that_has_waited_but_not_for_ever(rig):
    def turn(worker):
        claims = rig.claim(worker=worker, per_slot=2, max_concurrency=1)
        rig.clock.advance(0.2)
        return claims

    for waiter_returns in (True, False):
        held = turn("a")
        assert turn("b") == []
        rig.clock.advance(0.4)
        for claim in held:
            rig.finish(claim)
        assert rig.claim(worker="a", per_slot=2, max_concurrency=1) == []
        rig.clock.advance(0.1 if waiter_returns else 0.2)
        claims = turn("b" if waiter_returns else "a")
        assert len(claims) == 2
        for claim in claims:
            rig.finish(claim)
        rig.clock.advance(1)


def test_starts_that_are_claimed_several_to_a_slot_count_from_their_latest_start(rig):
    assert len(rig.claim(per_slot=5, rate=Rate(10, 1))) == 10
    rig.clock.advance(1 + START_WITHIN / 2)
    assert rig.claim(rate=Rate(10, 1)) == []
    rig.clock.advance(START_WITHIN)
    assert len(rig.claim(rate=Rate(10, 1))) == 10
