"""The reads of history that health, alerts and the console depend on."""

from tickwatch.clock import SECOND
from tickwatch.models import JobState, Status
from tickwatch.repository.hours import HOUR
from tickwatch.repository.records import Advance
from tickwatch.testing.conformance.rig import Opener, Rig


def _run(rig: Rig, task: str, status: Status, state: JobState, handler: str | None = None) -> int:
    """End one attempt at a new job now, and return the job's id."""
    job_id = rig.add(handler or task, task=task)
    [claim] = rig.claim(handler or task)
    rig.finish(claim, status, state, retry_in=1000 if state == "pending" else 0)
    return job_id


class HistoryConformance:
    def test_hours_count_each_execution_in_its_minute_and_are_pruned_with_it(self, open_repository: Opener) -> None:
        rig, stranger = Rig(open_repository), Rig(open_repository)
        hour = rig.clock() - rig.clock() % HOUR + HOUR
        for each in (rig, stranger):
            each.clock.advance((hour - each.clock()) / SECOND)
        _run(rig, "work", "failed", "pending")
        _run(rig, "other", "success", "completed")
        _run(stranger, "work", "success", "completed")
        rig.app.jobs.cancel(rig.add())
        rig.clock.advance(59 * 60)
        _run(rig, "third", "cancelled", "cancelled")
        _run(rig, "other", "timeout", "failed")
        history = rig.store.history
        found = {
            row.task: (row.hour, row.executions, row.failures, row.success_minutes, row.failure_minutes)
            for row in history.hours(["work", "other", "third"], hour + 1, hour + 2)
        }
        assert found == {"work": (hour, 1, 1, 0, 1), "other": (hour, 2, 1, 1, 2**59), "third": (hour, 1, 0, 0, 0)}
        assert sorted(history.starts(["work", "other"], hour, hour + HOUR)) == [(hour, 1, 1), (hour, 2**59 + 1, 1)]
        assert [run.task for run in history.failed_executions(hour, hour + HOUR, 9)] == ["other", "work"]
        history.prune(60, 10)
        assert sorted(row.task for row in history.hours(list(found), hour, hour + 1)) == ["other", "third"]

    def test_a_current_task_counts_as_failing_while_its_latest_execution_failed(self, open_repository: Opener) -> None:
        rig, stranger = Rig(open_repository), Rig(open_repository)
        kept: dict[str, dict[str, int]] = {"failed": {}, "slow": {}, "mended": {}, "stopped": {}, "idle": {}}
        rig.deploy(**kept, retired={}, unusable={"every": 60}).tasks.sync()
        for task in ("failed", "failed", "mended", "retired", "unusable", "undefined"):
            _run(rig, task, "failed", "failed")
        _run(rig, "slow", "timeout", "pending")
        _run(rig, "stopped", "cancelled", "cancelled")
        _run(stranger, "idle", "failed", "failed")
        assert rig.store.history.count_failing() == 5
        rig.clock.advance(60)
        _run(rig, "mended", "success", "completed")
        rig.deploy(**kept, unusable={"every": 60}).tasks.sync()
        [row] = rig.store.ticks.due(1).tasks
        rig.store.ticks.advance([Advance(task=row, next_tick=row.next_tick, due_at=None, error="No such zone")], False)
        assert rig.store.history.count_failing() == 2

    def test_failed_jobs_are_those_that_failed_for_good_with_one_row_a_task(self, open_repository: Opener) -> None:
        rig, stranger = Rig(open_repository), Rig(open_repository)
        _run(rig, "old", "failed", "failed")
        rig.clock.advance(10)
        since, early = rig.clock(), _run(rig, "stored", "timeout", "failed", handler="work")
        _run(rig, "work", "failed", "failed")
        rig.clock.advance(10)
        newest = _run(rig, "work", "failed", "failed")
        _run(rig, "retrying", "failed", "pending")
        _run(rig, "stopped", "cancelled", "cancelled")
        _run(rig, "fine", "success", "completed")
        stranger.clock.advance(20)
        _run(stranger, "foreign", "failed", "failed")
        assert sorted(rig.store.history.failed_jobs(since)) == [
            ("stored", "work", since, early),
            ("work", "work", rig.clock(), newest),
        ]
        assert rig.store.history.failed_jobs(rig.clock() + SECOND) == []

    def test_missed_ticks_are_read_from_a_mark_and_leave_out_other_skips(self, open_repository: Opener) -> None:
        rig, stranger = Rig(open_repository), Rig(open_repository)
        app, foreign, start = rig.deploy(report={}), stranger.deploy(daily={"every": 60}), rig.clock()
        app.tasks.add("daily", "report", every=60, without_overlapping=False)
        app.tasks.add("paused", "report", every=60)
        app.tasks.disable("paused")
        foreign.tasks.sync()
        for each in (rig, stranger):
            each.clock.advance(190)
        app.run_due()
        foreign.run_due()
        app.tasks.enable("paused")
        app.tasks.disable("paused")
        mark, rows = rig.store.history.missed_ticks(0)
        assert rows == [("daily", "report", start + 120 * SECOND, 2)]
        assert rig.store.history.missed_ticks(mark)[1] == []
        rig.clock.advance(240)
        app.run_due()
        assert rig.store.history.missed_ticks(mark)[1] == [("daily", "report", start + 360 * SECOND, 3)]
        assert rig.store.history.missed_ticks(0)[1] == [("daily", "report", start + 360 * SECOND, 5)]
