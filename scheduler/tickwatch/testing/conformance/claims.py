"""Claims, leases and fleet-wide limits."""

from concurrent.futures import ThreadPoolExecutor

from tickwatch.clock import SECOND
from tickwatch.repository.records import LEASE, LIMITED_LEASE, AttemptKind, LogPiece, NewJob, Outcome, Rate
from tickwatch.testing.conformance.rig import Opener, Rig, ids, keys


class ClaimConformance:
    def test_jobs_are_claimed_by_priority_then_due_time_and_never_early(self, open_repository: Opener) -> None:
        rig = Rig(open_repository)
        future, low, new = rig.add(delay=10 * SECOND, priority=-1), rig.add(priority=5), rig.add()
        old = rig.add(run_at=rig.clock() - 1)
        assert ids(rig.claim(max_priority=4)) == [old, new]
        assert ids(rig.claim()) == [low]
        assert rig.store.claims.outlook().next_run_at == rig.clock() + 10 * SECOND
        rig.clock.advance(10)
        assert ids(rig.claim()) == [future]

    def test_the_outlook_shows_the_head_of_each_lane(self, open_repository: Opener) -> None:
        rig = Rig(open_repository)
        for handler, queue, priority in (("a", "x", 3), ("a", "x", 1), ("a", "y", 2), ("a b", "x", 0), ("A", "x", 9)):
            rig.add(handler, queue=queue, priority=priority)
        lanes = {(lane.handler, lane.queue, lane.priority) for lane in rig.store.claims.outlook().lanes}
        assert lanes == {("a", "x", 1), ("a", "y", 2), ("a b", "x", 0), ("A", "x", 9)}

    def test_concurrent_workers_never_claim_the_same_job(self, open_repository: Opener) -> None:
        rig = Rig(open_repository)
        added = rig.store.intake.add_many(NewJob(task="work", handler="work", queue="main"), ["{}"] * 200).ids
        with ThreadPoolExecutor(4) as pool:
            claimed = [job_id for batch in pool.map(lambda _: ids(rig.claim(limit=10)), range(20)) for job_id in batch]
        assert sorted(claimed + ids(rig.claim(limit=200))) == added

    def test_a_last_attempt_is_claimed_only_when_asked_for(self, open_repository: Opener) -> None:
        rig = Rig(open_repository)
        last, spare = rig.add(max_attempts=1), rig.add()
        assert ids(rig.claim(max_attempts=2, attempt_kind=AttemptKind.SPARE)) == [spare]
        [claim] = rig.claim(attempt_kind=AttemptKind.LAST)
        rig.finish(claim, "lost", "pending")
        assert rig.claim(attempt_kind=AttemptKind.LAST) == []
        assert ids(rig.claim()) == [last]

    def test_a_stale_claim_cannot_finish_renew_or_release_a_job(self, open_repository: Opener) -> None:
        rig = Rig(open_repository)
        job_id = rig.add()
        [stale] = rig.claim()
        rig.clock.advance(LEASE + 1)
        [taken] = rig.store.leases.take_expired(10)
        assert (rig.store.leases.held_by("a"), rig.finish(stale)) == ({}, [])
        rig.finish(taken, "lost", "pending")
        [fresh] = rig.claim(worker="b")
        rig.store.leases.release(keys([stale]))
        assert (rig.finish(stale), rig.store.leases.renew(keys([stale])), rig.state(job_id)) == ([], [], "running")
        rig.finish(fresh)
        assert [(e.status, e.worker) for e in rig.store.history.attempts(job_id)] == [("lost", "a"), ("success", "b")]

    def test_an_outcome_that_is_sent_twice_is_stored_once(self, open_repository: Opener) -> None:
        rig = Rig(open_repository)
        rig.add()
        [claim] = rig.claim()
        assert rig.finish(claim) == rig.finish(claim) != []
        assert rig.store.history.totals()["work"].executions == len(rig.store.history.executions("work", 10)) == 1

    def test_a_stale_outcome_neither_counts_nor_hinders_those_beside_it(self, open_repository: Opener) -> None:
        rig = Rig(open_repository)
        stale, _, _ = (rig.add() for _ in range(3))
        outcomes = [Outcome(claim, "success", "completed", rig.clock(), 0.5) for claim in rig.claim()]
        rig.store.leases.release(keys([outcomes[0].claim]))
        assert rig.store.claims.finish(outcomes) == outcomes[1:]
        [minute] = rig.store.history.activity(rig.clock())
        assert (rig.state(stale), rig.store.history.totals()["work"].executions, minute.executions) == ("pending", 2, 2)

    def test_a_renewed_lease_does_not_expire_and_a_limited_one_lasts_longer(self, open_repository: Opener) -> None:
        rig = Rig(open_repository)
        for handler in ("work", "capped", "alone"):
            rig.add(handler, exclusive=handler == "alone")
        renewed = rig.claim()
        limited = rig.claim("capped", max_concurrency=5) + rig.claim("alone")
        for _ in range(int(LIMITED_LEASE / 5) - 1):
            rig.clock.advance(5)
            assert rig.store.leases.renew(keys(renewed)) == ids(renewed)
            assert 0 <= rig.store.leases.until_expiry() <= LEASE
        rig.clock.advance(6)
        assert rig.store.fleet.overview().expired_leases == 2
        assert sorted(ids(rig.store.leases.take_expired(10))) == ids(limited)

    def test_a_lost_attempt_keeps_the_log_that_was_saved(self, open_repository: Opener) -> None:
        rig = Rig(open_repository)
        job_id = rig.add()
        [key] = keys(rig.claim())
        for piece in (LogPiece(0, b"so"), LogPiece(2, b" f"), LogPiece(2, b" far")):
            assert rig.store.leases.save_logs({key: [piece]}) == [job_id]
        assert rig.store.history.live_log(job_id) == "so far"
        rig.clock.advance(LEASE + 1)
        rig.finish(rig.store.leases.take_expired(1)[0], "lost", "pending")
        assert (rig.store.history.attempts(job_id)[0].log, rig.store.history.live_log(job_id)) == ("so far", None)

    def test_a_job_that_is_handed_back_or_refunded_keeps_its_attempt(self, open_repository: Opener) -> None:
        rig = Rig(open_repository)
        rig.add()
        rig.store.leases.release(keys(rig.claim()))
        rig.finish(rig.claim()[0], "interrupted", "pending", refund=True)
        assert rig.claim()[0].attempt == 1

    def test_a_retry_waits_and_a_follow_up_is_stored_with_the_outcome(self, open_repository: Opener) -> None:
        rig = Rig(open_repository)
        rig.add()
        rig.finish(rig.claim()[0], "failed", "pending", retry_in=30)
        rig.clock.advance(29)
        assert rig.claim() == []
        rig.clock.advance(1)
        rig.finish(rig.claim()[0], "failed", "failed", follow_up=NewJob(task="hook", handler="hook", queue="main"))
        assert len(rig.claim("hook")) == 1

    def test_only_the_outcome_that_closes_a_job_stores_a_follow_up(self, open_repository: Opener) -> None:
        rig, hook = Rig(open_repository), NewJob(task="hook", handler="hook", queue="main")
        rig.add()
        [stale] = rig.claim()
        rig.store.leases.release(keys([stale]))
        [claim] = rig.claim()
        outcomes = [Outcome(each, "success", "completed", rig.clock(), 0.5, follow_up=hook) for each in (stale, claim)]
        assert rig.store.claims.finish(outcomes) == rig.store.claims.finish(outcomes) == outcomes[1:]
        assert len(rig.claim("hook")) == 1

    def test_each_job_of_a_batch_keeps_its_own_log_and_result(self, open_repository: Opener) -> None:
        rig = Rig(open_repository)
        logs, results = [None, 'a\x1eb\n"{\\},ü😀', "NULL", ""], ['"{,}"', None, "null", "1"]
        job_ids = [rig.add() for _ in logs]
        rig.store.claims.finish(
            [
                Outcome(claim, "success", "completed", rig.clock(), 0.5, log=log, result=result)
                for claim, log, result in zip(rig.claim(), logs, results, strict=True)
            ]
        )
        assert [rig.store.history.attempts(job_id)[0].log for job_id in job_ids] == logs
        assert [rig.app.jobs.get(job_id).result for job_id in job_ids] == ["{,}", None, None, 1]

    def test_max_concurrency_holds_across_workers(self, open_repository: Opener) -> None:
        rig = Rig(open_repository)
        for _ in range(10):
            rig.add()
        with ThreadPoolExecutor(4) as pool:
            batches = list(pool.map(lambda worker: rig.claim(worker=worker, limit=2, max_concurrency=3), "abcd"))
        running = [claim for batch in batches for claim in batch]
        assert len(running) == 3
        rig.finish(running[0])
        assert len(rig.claim(max_concurrency=3)) == 1

    def test_no_window_holds_more_starts_than_the_rate_limit(self, open_repository: Opener) -> None:
        rig = Rig(open_repository)
        for _ in range(12):
            rig.add()
        started = []
        for pause, limit in ((0, 2), (50, 9), (9, 9), (2, 9), (50, 9)):
            rig.clock.advance(pause)
            started.append(len(rig.claim(limit=limit, rate=Rate(5, 60))))
        assert started == [2, 3, 0, 2, 3]

    def test_only_exempt_jobs_are_claimed_during_maintenance(self, open_repository: Opener) -> None:
        rig = Rig(open_repository)
        job_id = rig.add()
        rig.store.ticks.set_maintenance(True)
        assert (rig.claim(), ids(rig.claim(in_maintenance=True))) == ([], [job_id])

    def test_exclusive_jobs_run_one_at_a_time(self, open_repository: Opener) -> None:
        rig = Rig(open_repository)
        first, second, plain = rig.add(exclusive=True), rig.add(exclusive=True), rig.add()
        claims = rig.claim()
        assert (ids(claims), rig.claim(), rig.store.fleet.overview().active_locks) == ([first, plain], [], 1)
        rig.finish(claims[0], "failed", "pending", retry_in=60)
        [passing] = rig.claim()
        rig.clock.advance(59)
        rig.store.leases.renew(keys([passing]))
        rig.clock.advance(2)
        assert (passing.id, rig.claim()) == (second, [])
        rig.finish(passing)
        assert ids(rig.claim()) == [first]
