"""Concurrency keys, `unique`, `debounce`, `expires` and paused queues."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest

from tickwatch.clock import SECOND, to_instant
from tickwatch.repository.records import LEASE, LIMITED_LEASE, LateRules, NewJob
from tickwatch.testing.conformance.rig import Opener, Rig, ids, keys


def _job(**fields: Any) -> NewJob:
    return NewJob(task="work", handler="work", queue="main", **fields)


def _add_all(rig: Rig, *jobs: NewJob) -> list[int]:
    return [receipt.ids[0] for receipt in rig.store.intake.add_all(jobs)]


class FlowConformance:
    @pytest.fixture
    def rig(self, open_repository: Opener) -> Rig:
        return Rig(open_repository)

    @pytest.mark.parametrize("together", [False, True])
    @pytest.mark.parametrize("limit", [1, 2])
    def test_a_keys_jobs_start_in_order_and_within_its_limit(self, rig: Rig, limit: int, together: bool) -> None:
        jobs = [_job(concurrency_key="a", key_limit=limit)] * 4 + [_job(concurrency_key="A")]
        *own, other = _add_all(rig, *jobs) if together else [rig.store.intake.add(job).ids[0] for job in jobs]
        running = rig.claim()
        assert ids(running) == [*own[:limit], other]
        assert rig.claim() == []
        assert rig.store.jobs.ahead_on_key(own[-1]) == own[:limit]
        assert [(each.held, each.due) for each in rig.store.jobs.backlog()] == [(4 - limit, 0)]
        rig.finish(running[0])
        assert ids(rig.claim()) == [own[limit]]

    def test_tasks_share_a_key_and_the_lowest_limit_counts(self, rig: Rig) -> None:
        rig.add("work", concurrency_key="a")
        others = [rig.add("other", concurrency_key="a", key_limit=3) for _ in range(4)]
        [first] = rig.claim()
        assert rig.claim("other") == []
        rig.finish(first)
        assert ids(rig.claim("other")) == others[:3]

    def test_keys_take_turns(self, rig: Rig) -> None:
        _add_all(rig, *[_job(concurrency_key="big")] * 3)
        [first] = rig.claim()
        rig.clock.advance(1)
        small = rig.add(concurrency_key="small")
        rig.clock.advance(1)
        rig.finish(first)
        assert ids(rig.claim(limit=1)) == [small]

    @pytest.mark.parametrize("how", ["fails", "waits for a retry", "is cancelled", "is moved", "expires"])
    def test_a_place_is_passed_on_when_its_job(self, rig: Rig, how: str) -> None:
        first, second = rig.add(concurrency_key="a", expires=5 * SECOND), rig.add(concurrency_key="a")
        rig.store.claims.promote()
        if how == "fails":
            rig.finish(rig.claim()[0], "failed", "failed")
        elif how == "waits for a retry":
            rig.finish(rig.claim()[0], "failed", "pending", retry_in=60)
        elif how == "is cancelled":
            rig.store.jobs.cancel(first)
        elif how == "is moved":
            rig.store.jobs.reschedule(first, rig.clock() + 60 * SECOND, lambda metadata: metadata)
        else:
            rig.clock.advance(5)
            rig.store.claims.expire(10)
        assert ids(rig.claim()) == [second]

    def test_a_job_keeps_its_place_through_a_hand_back_and_a_loss(self, rig: Rig) -> None:
        first, _ = rig.add(concurrency_key="a"), rig.add(concurrency_key="a")
        rig.store.leases.release(keys(rig.claim()))
        assert ids(rig.claim()) == [first]
        rig.clock.advance(LEASE + 1)
        assert rig.store.leases.take_expired(10) == []
        rig.clock.advance(LIMITED_LEASE)
        rig.finish(rig.store.leases.take_expired(10)[0], "lost", "pending")
        assert ids(rig.claim()) == [first]

    def test_a_retried_job_waits_for_its_key(self, rig: Rig) -> None:
        first, _ = rig.add(concurrency_key="a"), rig.add(concurrency_key="a")
        rig.finish(rig.claim()[0], "failed", "failed")
        [second] = rig.claim()
        rig.store.jobs.retry(first)
        assert rig.claim() == []
        rig.finish(second)
        assert ids(rig.claim()) == [first]

    def test_exclusive_jobs_keep_to_their_key_and_to_each_other(self, rig: Rig) -> None:
        rig.add("other", concurrency_key="a", key_limit=2)
        rig.add("other", concurrency_key="a", key_limit=2)
        ticks = [rig.add(concurrency_key="a", key_limit=2, exclusive=True) for _ in range(2)]
        others = rig.claim("other")
        assert rig.claim() == []
        for claim in others:
            rig.finish(claim)
        for tick in ticks:
            [claim] = rig.claim()
            assert claim.id == tick
            rig.finish(claim)

    def test_rules_can_be_given_to_jobs_that_were_claimed_without_them(self, rig: Rig) -> None:
        first, second = rig.add(), rig.add()
        rig.store.leases.release_with([LateRules(each.id, each.token, "a", 1, 5 * SECOND) for each in rig.claim()])
        assert [(claim.id, claim.attempt) for claim in rig.claim()] == [(first, 1)]
        rig.clock.advance(5)
        assert [each.job_id for each in rig.store.claims.expire(10)] == [second]

    def test_racing_workers_and_producers_never_overlap_on_a_key_or_leave_one_stuck(self, rig: Rig) -> None:
        running: set[str | None] = set()

        def add_and_work(number: int) -> None:
            rig.add(concurrency_key=str(number % 2))
            while claims := rig.claim(worker=str(number)):
                own = {claim.concurrency_key for claim in claims}
                assert len(own) == len(claims)
                assert running.isdisjoint(own)
                running.update(own)
                for claim in claims:
                    rig.store.leases.renew(keys([claim]))
                    running.remove(claim.concurrency_key)
                    rig.finish(claim)

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(add_and_work, range(24)))
        assert len(rig.app.jobs.list("completed")) == 24

    def test_a_request_joins_a_twin_only_until_that_has_started(self, rig: Rig) -> None:
        first = rig.add(unique="doc", args='{"n":1}')
        assert rig.add(unique="doc", args='{"n":2}') == first
        assert rig.add("other", unique="doc") != first
        [claim] = rig.claim()
        assert claim.args == '{"n":1}'
        second = rig.add(unique="doc")
        rig.finish(claim, "failed", "pending")
        assert rig.add(unique="doc") == second != first
        assert ids(rig.claim()) == [first, second]

    def test_a_request_does_not_join_a_job_that_was_interrupted_or_cancelled(self, rig: Rig) -> None:
        first = rig.add(unique="doc")
        rig.finish(rig.claim()[0], "interrupted", "pending", refund=True)
        rig.store.jobs.cancel(second := rig.add(unique="doc"))
        assert len({first, second, rig.add(unique="doc")}) == 3

    def test_racing_requests_make_one_job(self, rig: Rig) -> None:
        with ThreadPoolExecutor(4) as pool:
            assert len(set(pool.map(lambda _: rig.add(unique="doc", debounce=SECOND), range(16)))) == 1

    def test_debounce_takes_the_newest_arguments_and_puts_off_the_start_up_to_a_limit(self, rig: Rig) -> None:
        began, starts = rig.clock(), []
        for number in range(14):
            job = rig.app.jobs.get(rig.add(unique="doc", debounce=4 * SECOND, args=f'{{"n":{number}}}'))
            starts.append((to_instant(job.run_at) - began) / SECOND)
            assert rig.claim() == []
            rig.clock.advance(3)
        assert starts == [*range(4, 41, 3), 40]
        assert [claim.args for claim in rig.claim()] == ['{"n":13}']

    def test_a_debounced_job_gives_up_its_place(self, rig: Rig) -> None:
        rig.add(concurrency_key="a", unique="doc")
        second = rig.add(concurrency_key="a")
        rig.store.claims.promote()
        rig.add(concurrency_key="a", unique="doc", debounce=SECOND)
        assert ids(rig.claim()) == [second]

    def test_a_batch_is_stored_as_if_one_by_one(self, rig: Rig) -> None:
        keyed = rig.add(key="k", unique="old")
        newest = [_job(unique="doc", debounce=SECOND, args=f'{{"n":{n}}}') for n in range(3)]
        found = _add_all(rig, *newest, _job(key="k", unique="old", debounce=SECOND, args="{ }"), _job(), _job(key="k"))
        assert found == [found[0]] * 3 + [keyed, found[4], keyed]
        assert rig.store.jobs.ids_for_keys(["k", "none"]) == {"k": keyed}
        assert rig.store.jobs.get_many(found).keys() == set(found)
        rig.clock.advance(1)
        assert sorted(claim.args for claim in rig.claim()) == ['{"n":2}', "{}", "{}"]

    def test_a_job_that_has_not_started_in_time_is_cancelled_and_counted(self, rig: Rig) -> None:
        started = rig.add(expires=5 * SECOND)
        rig.finish(rig.claim()[0], "failed", "pending", retry_in=60)
        late = rig.add(expires=5 * SECOND, delay=SECOND)
        assert rig.store.claims.outlook().next_expiry == rig.clock() + 6 * SECOND
        rig.clock.advance(5)
        assert rig.store.claims.expire(10) == []
        rig.clock.advance(1)
        assert rig.claim() == []
        assert [each.job_id for each in rig.store.claims.expire(10)] == [late]
        job = rig.app.jobs.get(late)
        assert (job.state, job.error and job.error.type, rig.state(started)) == ("cancelled", "Expired", "pending")
        assert rig.store.history.totals()["work"].expired == 1
        rig.store.jobs.retry(late)
        assert ids(rig.claim()) == [late]

    def test_a_paused_queue_accepts_jobs_and_starts_none(self, rig: Rig) -> None:
        claims, since = rig.store.claims, rig.clock()
        for _ in range(2):
            claims.set_paused("main", True)
            rig.clock.advance(1)
        paused, other = rig.add(), rig.add(queue="other")
        assert (rig.claim(), ids(rig.claim(queue="other"))) == ([], [other])
        assert (claims.outlook().paused, claims.pauses()["main"].since) == (frozenset({"main"}), since)
        claims.set_paused("main", False)
        assert (ids(rig.claim()), claims.pauses()["main"].until) == ([paused], rig.clock())
