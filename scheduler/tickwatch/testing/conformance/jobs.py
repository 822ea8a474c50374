"""Accepting, finding, changing and pruning jobs."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from tickwatch.clock import SECOND
from tickwatch.repository import fast_paths
from tickwatch.repository.records import NewJob
from tickwatch.testing.conformance.rig import START, Opener, Rig, ids, keys


class JobConformance:
    def test_a_job_is_read_back_as_it_was_stored(self, open_repository: Opener) -> None:
        rig = Rig(open_repository)
        args = {"text": "ü😀\0'\"\\%s:x", "big": 2**63 + 1, "nested": [{"a": None}, 0.1]}
        when = START + timedelta(microseconds=123_456)
        job = rig.app.enqueue("wörk 😀", args, run_at=when, key="K😀", priority=-3, queue="q", metadata={"m": 1})
        assert rig.app.jobs.get(job.id) == rig.app.jobs.get(key="K😀") == job
        assert (job.args, job.run_at, job.priority, job.metadata) == (args, when, -3, {"m": 1})
        assert rig.store.jobs.id_for_key("k😀") is None

    def test_many_jobs_get_ids_in_the_order_given(self, open_repository: Opener) -> None:
        rig = Rig(open_repository)
        args = [f'{{"n":{n},"pad":"{"x" * 100_000}"}}' for n in range(50)]
        receipt = rig.store.intake.add_many(NewJob(task="work", handler="work", queue="main"), args)
        assert [(claim.id, claim.args) for claim in rig.claim()] == list(zip(receipt.ids, args, strict=True))

    def test_many_jobs_keep_their_own_ids_and_text_among_other_writers(self, open_repository: Opener) -> None:
        rig, odd = Rig(open_repository), "ü😀\0'\"\\N\t\r\n\\.\x1e%s"
        job = NewJob(task="work", handler="work", queue=r"\N", metadata=json.dumps({"odd": odd}), delay=5)
        sizes = (1_500, 1_501, 700, 7)
        batches = [[json.dumps({"n": [size, n], "odd": odd}, indent="\t") for n in range(size)] for size in sizes]
        with ThreadPoolExecutor(4) as pool:
            receipts = list(pool.map(lambda args: rig.store.intake.add_many(job, args), batches))
        assert rig.claim(queue=job.queue) == []
        rig.clock.advance(1)
        claims = {claim.id: claim for claim in rig.claim(queue=job.queue, limit=sum(sizes) + 1)}
        assert [[claims.pop(job_id).args for job_id in receipt.ids] for receipt in receipts] == batches
        assert (claims, rig.app.jobs.get(receipts[0].ids[-1]).metadata) == ({}, {"odd": odd})

    def test_unlike_jobs_stored_together_each_get_their_own_receipt(self, open_repository: Opener) -> None:
        rig = Rig(open_repository)
        old = rig.add(key="old")
        jobs = [NewJob(task="work", handler="work", queue="main", key=key) for key in (None, "old", "new")]
        receipts = [each for each in fast_paths.add_each(rig.store.intake, jobs) if not isinstance(each, Exception)]
        assert [each.created for each in receipts] == [True, False, True]
        assert [each.ids[0] for each in receipts[1:]] == [old, rig.store.jobs.id_for_key("new")]
        assert sorted(claim.id for claim in rig.claim()) == sorted(each.ids[0] for each in receipts)

    def test_due_jobs_are_listed_after_their_stored_task_is_changed_or_removed(self, open_repository: Opener) -> None:
        rig = Rig(open_repository)
        app = rig.deploy(old={}, new={})
        app.tasks.add("sync", "old", cron="@yearly")
        first = app.enqueue("sync").id
        app.tasks.add("sync", "new", cron="@yearly")
        second = app.enqueue("sync").id
        app.enqueue("old")
        assert [job.id for job in app.jobs.list(task="sync")] == [second, first]
        app.tasks.remove("sync")
        assert [job.id for job in app.jobs.list("pending", task="sync")] == [second, first]

    def test_a_key_names_one_job_until_that_job_is_pruned(self, open_repository: Opener) -> None:
        rig = Rig(open_repository)
        with ThreadPoolExecutor(8) as pool:
            [first] = set(pool.map(lambda _: rig.add(key="once"), range(16)))
        [claim] = rig.claim()
        rig.finish(claim)
        assert rig.add(key="once") == first
        rig.clock.advance(100)
        assert rig.store.history.count_older(50) == rig.store.history.prune(50, 10) == 1
        assert rig.store.jobs.get(first) is None
        assert rig.add(key="once") > first

    def test_pruning_spares_recent_history_and_unfinished_jobs(self, open_repository: Opener) -> None:
        rig = Rig(open_repository)
        retrying, done = rig.add(key="k"), rig.add()
        first, second = rig.claim()
        rig.finish(first, "failed", "pending", retry_in=1000)
        rig.clock.advance(100)
        rig.finish(second)
        assert rig.store.history.prune(50, 10) == 1
        assert (rig.state(retrying), rig.state(done), rig.add(key="k")) == ("pending", "completed", retrying)
        assert rig.store.history.totals()["work"].executions == 2

    def test_an_execution_keeps_its_measurements_error_and_log(self, open_repository: Opener) -> None:
        rig = Rig(open_repository)
        job_id = rig.add()
        rig.clock.advance(2)
        rig.finish(rig.claim()[0], "failed", "pending", memory=10, peak_memory=2**40, log="ü😀\n")
        rig.finish(rig.claim()[0], result='{"a":1}')
        failed, succeeded = rig.store.history.attempts(job_id)
        assert (failed.status, failed.duration, failed.lag, failed.peak_memory) == ("failed", 0.5, 2.0, 2**40)
        assert (failed.worker, failed.log, failed.error and failed.error.line) == ("a", "ü😀\n", 3)
        assert (succeeded.attempt, rig.app.jobs.get(job_id).result) == (2, {"a": 1})
        assert rig.store.history.totals(["work"])["work"].success_rate == 0.5
        assert [(each.executions, each.max_lag) for each in rig.store.history.activity(rig.clock())] == [(2, 2.0)]

    def test_pages_list_every_job_once(self, open_repository: Opener) -> None:
        rig = Rig(open_repository)
        added = [rig.add() for _ in range(9)]
        claims = rig.claim(limit=6)
        for claim in claims[:4]:
            rig.finish(claim)
        rig.finish(claims[4], "failed", "failed")
        page = rig.store.jobs.page(None, None, 2, None)
        seen = list(page)
        while page.next:
            page = rig.store.jobs.page(None, None, 2, page.next)
            seen += page
        assert [job.id for job in seen] == added[::-1]
        counts = [len(rig.app.jobs.list(state, "work")) for state in ("pending", "running", "completed", "failed")]
        assert counts == [3, 1, 4, 1]

    def test_a_cancelled_job_does_not_run_until_it_is_retried(self, open_repository: Opener) -> None:
        rig = Rig(open_repository)
        job_id = rig.add(key="k")
        assert rig.store.jobs.cancel(job_id)
        assert (rig.state(job_id), rig.claim(), rig.store.history.attempts(job_id)) == ("cancelled", [], [])
        assert rig.store.jobs.retry(job_id)
        assert not rig.store.jobs.retry(job_id)
        [claim] = rig.claim()
        rig.finish(claim)
        assert (claim.id, claim.key, rig.store.jobs.retry(job_id), rig.store.jobs.cancel(job_id)) == (
            job_id,
            "k",
            False,
            False,
        )

    def test_a_running_job_that_is_cancelled_never_returns_to_the_queue(self, open_repository: Opener) -> None:
        rig = Rig(open_repository)
        added = [rig.add() for _ in range(3)]
        failing, unstarted, succeeding = claims = rig.claim()
        assert all(map(rig.store.jobs.cancel, added))
        assert rig.store.leases.held_by("a") == dict.fromkeys(keys(claims), True)
        assert [outcome.status for outcome in rig.finish(failing, "failed", "pending")] == ["cancelled"]
        rig.store.leases.release(keys([unstarted]))
        rig.finish(succeeding)
        assert list(map(rig.state, added)) == ["cancelled", "cancelled", "completed"]

    def test_only_a_pending_job_can_be_rescheduled(self, open_repository: Opener) -> None:
        rig = Rig(open_repository)
        job_id = rig.add(metadata='{"a":1}')
        moved = rig.app.jobs.reschedule(job_id, START + timedelta(hours=1), {"b": 2})
        assert (moved.metadata, rig.claim()) == ({"a": 1, "b": 2}, [])
        rig.clock.advance(3600)
        assert ids(rig.claim()) == [job_id]
        assert not rig.store.jobs.reschedule(job_id, 0, lambda stored: stored)

    def test_the_backlog_counts_each_lane(self, open_repository: Opener) -> None:
        rig = Rig(open_repository)
        for delay in (0, 0, 0, SECOND):
            rig.add(delay=delay)
        rig.claim(limit=1)
        [lane] = rig.store.jobs.backlog()
        assert (lane.handler, lane.due, lane.scheduled, lane.running, lane.oldest_due) == ("work", 2, 1, 1, START)

    def test_two_apps_leave_each_other_alone(self, open_repository: Opener) -> None:
        one, other = Rig(open_repository), Rig(open_repository)
        job_id = one.add(key="k")
        one.deploy(report={"every": 1}).tasks.sync()
        assert other.store.jobs.get(job_id) is None
        assert not other.store.jobs.cancel(job_id)
        assert (other.claim(), other.store.claims.outlook().lanes, other.store.tasks.all()) == ([], [], [])
        assert other.store.jobs.id_for_key("k") is None
        assert other.store.identity() != one.store.identity()

    def test_a_note_changes_only_from_the_revision_that_was_read(self, open_repository: Opener) -> None:
        notes = Rig(open_repository).store.notes
        assert (notes.write("alert:a", "1", None), notes.write("alert:a", "2", None)) == (True, False)
        [read] = notes.read("alert:")
        assert (notes.write(read.key, "3", read.revision), notes.write(read.key, None, read.revision)) == (True, False)
        assert ([note.value for note in notes.read("alert:")], notes.read("other")) == (["3"], [])
