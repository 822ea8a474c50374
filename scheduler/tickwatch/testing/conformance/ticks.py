"""Backfills, `on_overlap` and aliases."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Any

from tickwatch.models import REPLACED, Job
from tickwatch.repository.records import Claim
from tickwatch.scheduler import Scheduler
from tickwatch.testing.conformance.rig import START, Opener, Rig, ids, keys

MINUTE = timedelta(minutes=1)


def _minutely(open_repository: Opener, **options: Any) -> tuple[Rig, Scheduler]:
    rig = Rig(open_repository)
    app = rig.deploy(work={"every": 60, "queue": "main", **options})
    app.tasks.sync()
    return rig, app


def _tick(rig: Rig, app: Scheduler, seconds: float = 60) -> list[int]:
    rig.clock.advance(seconds)
    return app.run_due()


def _one(rig: Rig) -> Claim:
    [claim] = rig.claim()
    return claim


def _backfill(app: Scheduler, minutes: int, rerun: bool = False) -> list[Job]:
    return app.tasks.backfill("work", START - minutes * MINUTE, START - MINUTE, rerun)


class TickConformance:
    def test_backfills_at_the_same_time_give_each_tick_one_job(self, open_repository: Opener) -> None:
        _, app = _minutely(open_repository)
        with ThreadPoolExecutor(4) as pool:
            jobs = [job for made in pool.map(lambda _: _backfill(app, 50), range(4)) for job in made]
        assert sorted(job.tick or START for job in jobs) == [START - n * MINUTE for n in range(50, 0, -1)]
        assert app.jobs.get(jobs[0].id) == jobs[0]

    def test_a_backfill_passes_over_unfinished_and_completed_ticks(self, open_repository: Opener) -> None:
        rig, app = _minutely(open_repository)
        completed, failed, _ = _backfill(app, 3)
        rig.finish(_one(rig))
        rig.finish(_one(rig), "failed", "failed")
        assert [job.tick for job in _backfill(app, 3)] == [failed.tick]
        assert [job.tick for job in _backfill(app, 3, rerun=True)] == [completed.tick]
        assert _backfill(app, 3, rerun=True) == []

    def test_backfilled_jobs_run_oldest_first_and_give_way_to_live_ticks(self, open_repository: Opener) -> None:
        rig, app = _minutely(open_repository, concurrency_key="shared", unique="same", expires=90)
        [newest], older = _backfill(app, 1), _backfill(app, 3)
        slow = _one(rig)
        live = _tick(rig, app) + _tick(rig, app)
        assert (slow.id, rig.claim(), rig.store.jobs.ahead_in_line(newest.id)) == (older[0].id, [], slow.id)
        rig.clock.advance(25)
        rig.finish(slow)
        order = [_one(rig)]
        live += _tick(rig, app, 35)
        for _ in range(4):
            rig.finish(order[-1])
            order.append(_one(rig))
        assert (ids(order), app.tasks.skips("work")) == ([*live, older[1].id, newest.id], [])

    def test_a_tick_queues_behind_the_last_run_and_further_ones_are_skipped(self, open_repository: Opener) -> None:
        rig, app = _minutely(open_repository, on_overlap="queue")
        _tick(rig, app)
        running = _one(rig)
        waiting, further = _tick(rig, app), _tick(rig, app)
        assert (further, rig.claim()) == ([], [])
        assert [(skip.reason, skip.job_id) for skip in app.tasks.skips("work")] == [("overlap", running.id)]
        rig.finish(running)
        assert (ids(rig.claim()), len(_tick(rig, app))) == (waiting, 1)

    def test_a_tick_replaces_the_last_run_and_says_so(self, open_repository: Opener) -> None:
        rig, app = _minutely(open_repository, on_overlap="replace")
        replaced = _tick(rig, app) + _tick(rig, app)
        running = _one(rig)
        replaced += _tick(rig, app)
        assert (rig.store.leases.held_by("a"), rig.claim()) == ({keys([running])[0]: True}, [])
        rig.finish(running, "cancelled", "cancelled")
        unstarted = _one(rig)
        last = _tick(rig, app)
        rig.store.leases.release(keys([unstarted]))
        assert (ids(rig.claim()), app.tasks.skips("work")) == (last, [])
        for minute, job in enumerate(map(app.jobs.get, replaced), 2):
            assert job.error is not None
            assert (job.state, job.error.type, f"00:0{minute}:00" in job.error.message) == ("cancelled", REPLACED, True)

    def test_an_alias_takes_the_old_names_task_and_later_jobs(self, open_repository: Opener) -> None:
        rig, app = _minutely(open_repository)
        before, [job_id] = app.tasks.get("work"), _tick(rig, app)
        running = _one(rig)
        renamed = rig.deploy(toil={"every": 60, "queue": "main", "aliases": ["work"]})
        assert (_tick(rig, renamed), renamed.tasks.skips("toil")[0].job_id) == ([], job_id)
        assert not rig.store.tasks.has_leftovers("work")
        rig.finish(running)
        late = rig.add("work")
        renamed.tasks.sync()
        assert (ids(rig.claim("toil")), renamed.tasks.stats("toil", fresh=True).successes) == ([late], 1)
        assert renamed.tasks.get("work").id == renamed.tasks.get("toil").id == before.id
