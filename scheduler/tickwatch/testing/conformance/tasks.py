"""Definitions, ticks and skips."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from tickwatch.clock import to_instant
from tickwatch.repository import fast_paths
from tickwatch.repository.records import LEASE, Advance, Maintenance, TaskRow
from tickwatch.scheduler import Scheduler
from tickwatch.scheduling.plan import plan
from tickwatch.testing.conformance.rig import START, Opener, Rig


def _skips(app: Scheduler, task: str) -> list[tuple[str, int]]:
    return [(skip.reason, skip.count) for skip in reversed(app.tasks.skips(task))]


def _write_ahead(rig: Rig, passing: float, meanwhile: Callable[[], object] = lambda: None) -> list[str]:
    """Write the ticks of the first minute. Between reading and writing, let time pass and other things happen."""
    at, happened = to_instant(START + timedelta(minutes=1)), False

    def planned(task: TaskRow) -> Advance:
        nonlocal happened
        if not happened:
            happened = True
            rig.clock.advance(passing)
            meanwhile()
        return plan(task, at, Maintenance(), None)

    if ahead := fast_paths.ticks_ahead(rig.store.ticks):
        applied = ahead.advance_at(at, 10, planned)
    else:
        # A repository without the fast path is held to the same result by the plain way.
        advances = [planned(task) for task in rig.store.tasks.soonest(10)]
        due = rig.store.ticks.due(10)
        ready = {task.name for task in due.tasks} - due.live_jobs.keys() if not due.maintenance.on else set()
        applied = rig.store.ticks.advance([each for each in advances if each.task.name in ready], False)
    return [advance.task.name for advance, _ in applied]


class TaskConformance:
    def test_a_tick_makes_one_job_however_many_schedulers_see_it(self, open_repository: Opener) -> None:
        rig = Rig(open_repository)
        app = rig.deploy(report={"cron": "* * * * *", "without_overlapping": False})
        app.tasks.sync()
        rig.clock.advance(60)
        due = rig.store.ticks.due(10)
        plans = [plan(task, due.now, due.maintenance, None) for task in due.tasks]
        with ThreadPoolExecutor(4) as pool:
            assert sum(pool.map(lambda _: len(rig.store.ticks.advance(plans, False)), range(8))) == 1
        [job] = app.jobs.list()
        assert job.tick == START + timedelta(minutes=1)
        assert rig.store.history.job_for_tick("report", rig.clock()) == job

    def test_ticks_that_are_written_ahead_are_never_committed_early(self, open_repository: Opener) -> None:
        rig = Rig(open_repository)
        app = rig.deploy(report={"every": 60})
        app.tasks.sync()
        rig.clock.advance(59.99)
        assert (_write_ahead(rig, 0.0), app.jobs.list()) == ([], [])
        assert (_write_ahead(rig, 0.01), app.run_due()) == (["report"], [])
        [job] = app.jobs.list()
        assert job.tick == job.enqueued_at == START + timedelta(minutes=1)
        assert [lane.handler for lane in rig.store.claims.outlook().lanes] == ["report"]

    def test_ticks_are_not_written_ahead_of_what_changes_meanwhile(self, open_repository: Opener) -> None:
        rig = Rig(open_repository)
        app = rig.deploy(paused={"every": 60}, busy={"every": 60}, plain={"every": 60})
        app.tasks.sync()
        rig.clock.advance(60)
        assert _write_ahead(rig, 0.0, lambda: app.maintenance(True)) == []
        app.maintenance(False)
        assert _write_ahead(rig, 0.0, lambda: (app.tasks.disable("paused"), app.tasks.run_now("busy"))) == ["plain"]
        assert (app.run_due(), _skips(app, "busy")) == ([], [("overlap", 1)])

    def test_a_tick_is_skipped_while_the_last_job_is_unfinished(self, open_repository: Opener) -> None:
        rig = Rig(open_repository)
        app = rig.deploy(report={"every": 60})
        app.tasks.sync()
        rig.clock.advance(60)
        [job_id] = app.run_due()
        rig.clock.advance(60)
        assert app.run_due() == []
        [skip] = app.tasks.skips("report")
        assert (skip.reason, skip.job_id, skip.first_tick) == ("overlap", job_id, rig.clock.now)

    def test_maintenance_holds_ticks_and_misfire_applies_afterwards(self, open_repository: Opener) -> None:
        rig = Rig(open_repository)
        app = rig.deploy(held={"every": 60}, exempt={"every": 60, "run_in_maintenance_mode": True})
        app.tasks.sync()
        app.maintenance(True)
        rig.clock.advance(190)
        assert [app.jobs.get(job_id).task for job_id in app.run_due()] == ["exempt"]
        assert (rig.store.claims.outlook().maintenance, rig.store.fleet.overview().due_tasks) == (True, 0)
        app.maintenance(False)
        assert [app.jobs.get(job_id).tick for job_id in app.run_due()] == [START + timedelta(minutes=3)]
        assert _skips(app, "held") == [("maintenance", 2)]

    def test_a_plan_made_during_maintenance_is_dropped_once_it_ends(self, open_repository: Opener) -> None:
        rig = Rig(open_repository)
        app = rig.deploy(held={"every": 60})
        app.tasks.sync()
        app.maintenance(True)
        rig.clock.advance(60)
        due = rig.store.ticks.due(10)
        app.maintenance(False)
        assert rig.store.ticks.advance([plan(due.tasks[0], due.now, due.maintenance, None)], True) == []
        assert len(app.run_due()) == 1

    def test_a_deploy_keeps_the_operators_state_and_an_unchanged_cursor(self, open_repository: Opener) -> None:
        rig = Rig(open_repository)
        old = rig.deploy(paused={"every": 60}, steady={"every": 60}, renamed={"every": 60})
        old.tasks.disable("paused")
        rig.clock.advance(61)
        new = rig.deploy(paused={"cron": "@hourly"}, steady={"every": 60, "timeout": 5}, fresh={"every": 60})
        assert [new.jobs.get(job_id).task for job_id in new.run_due()] == ["steady"]
        assert [(task.name, task.enabled) for task in new.tasks.list()] == [
            ("fresh", True),
            ("paused", False),
            ("steady", True),
        ]
        assert [task.name for task in new.tasks.list(retired=True)] == ["renamed"]
        assert _skips(new, "paused") == [("disabled", 1)]

    def test_the_most_recently_started_live_worker_owns_the_definitions(self, open_repository: Opener) -> None:
        rig = Rig(open_repository)
        old, new, command = rig.deploy(old={}), rig.deploy(new={}), rig.deploy(command={})

        def names() -> list[str]:
            return [task.name for task in rig.store.tasks.declared()]

        first = rig.beat("first", app=old)
        rig.clock.advance(1)
        second = rig.beat("second", app=new)
        assert (old.tasks.sync(first), new.tasks.sync(second)) == (True, True)
        rig.beat("one pass", daemon=False)
        assert (old.tasks.sync(rig.beat("first", app=old)), command.tasks.sync(), names()) == (False, False, ["new"])
        rig.clock.advance(LEASE + 1)
        assert (old.tasks.sync(rig.beat("first", app=old)), names()) == (True, ["old"])
        rig.store.fleet.leave(rig.beat("first", app=old))
        assert (command.tasks.sync(), names(), rig.store.fleet.workers()) == (True, ["command"], [])

    def test_a_stored_task_follows_its_handler_except_in_its_own_options(self, open_repository: Opener) -> None:
        rig = Rig(open_repository)
        before = rig.deploy(report={"queue": "old"}).tasks.add("mine", "report", every=60, priority=7)
        after = rig.deploy(report={"queue": "new", "priority": 1, "cron": "@daily"}).tasks.get("mine")
        assert (after.options.queue, after.priority, after.cron, after.next_run) == ("new", 7, None, before.next_run)

    def test_stored_tasks_outlive_deploys_and_are_listed_by_page(self, open_repository: Opener) -> None:
        rig = Rig(open_repository)
        app = rig.deploy(report={})
        before = rig.store.tasks.revision()
        for name in ("b_1", "a%1", "c11"):
            app.tasks.add(name, "report", every=60, group="customers")
        rig.deploy(report={}, other={}).tasks.sync()
        first = rig.store.tasks.page(2, group="customers")
        assert [task.name for task in first + rig.store.tasks.page(2, first.next, group="customers")] == [
            "a%1",
            "b_1",
            "c11",
        ]
        assert [task.name for task in rig.store.tasks.page(9, search="A%")] == ["a%1"]
        app.tasks.remove("c11")
        assert (rig.store.tasks.counts().total, rig.store.tasks.groups()) == (4, ["customers", "default"])
        assert (len(rig.store.tasks.soonest(9)), rig.store.tasks.revision() > before) == (2, True)
