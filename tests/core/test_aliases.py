from contextlib import ExitStack, closing

import pytest

from tickwatch import ConfigurationError, Scheduler
from tickwatch.models import WorkerProfile
from tickwatch.store import renames
from tickwatch.testing import run_jobs


@pytest.fixture
def deploy(database_url, clock, monkeypatch):
    monkeypatch.setattr(renames, "RENAME_BATCH", 2)

    def deploy(name, source="module tasks @one", **options):
        app = stack.enter_context(closing(Scheduler(database_url)))
        app.configure(clock=clock)
        app.registry.source = source
        return app, app.task(name=name, every=3600, **options)(lambda n=0: name)

    with ExitStack() as stack:
        yield deploy


def beat(app, worker):
    sources = app.tasks.definitions.sources()
    profile = WorkerProfile(host="h", pid=1, queues=[], handlers=[], slots=1, async_slots=1, sources=sources)
    app.repository.fleet.heartbeat(worker, profile, True)
    app.tasks.sync(worker)


def stored(app):
    return [(task.name, task.handler, task.disabled_at is None) for task in app.repository.tasks.all()]


@pytest.mark.parametrize("source", ["module tasks @one", "module tasks @release", "module jobs @one"])
def test_a_rename_and_its_rollback_lose_nothing_while_both_versions_run(deploy, clock, source):
    old, old_task = deploy("old")
    beat(old, "first")
    old.tasks.add("customer", "old")
    old_task.enqueue_many([{}] * 5)
    run_jobs(old)
    old.tasks.disable("old")
    jobs = [old_task.using(key="once").enqueue(), old_task.using(delay=5).enqueue(), old.enqueue("customer")]

    clock.advance(1)
    new, new_task = deploy("new", source, aliases=["old"], priority=3)
    beat(new, "second")
    beat(old, "first")
    assert stored(new) == [("customer", "new", True), ("new", "new", False)]
    assert (new.tasks.get("customer").priority, new.tasks.get("customer").options.aliases) == (3, ())
    assert old_task.using(key="once").enqueue().id == jobs[0].id
    jobs += [old_task.enqueue(), new.enqueue("old"), old.tasks.run_now("old", force=True)]
    clock.advance(5)
    run_jobs(new)
    assert [new.jobs.get(job.id).result for job in jobs] == ["new"] * 6

    jobs = [new_task.enqueue()]
    back, _ = deploy("old")
    beat(back, "third")
    beat(new, "second")
    jobs.append(new_task.enqueue())
    run_jobs(back)
    assert stored(back) == [("customer", "old", True), ("old", "old", False)]
    assert [back.jobs.get(job.id).result for job in jobs] == ["old"] * 2
    assert len(back.tasks.history("old")) == back.tasks.stats("old", fresh=True).successes == 12

    clock.advance(1)
    again, _ = deploy("new", source, aliases=["old"])
    beat(again, "fourth")
    assert (stored(again), len(again.tasks.history("new"))) == ([("customer", "new", True), ("new", "new", False)], 12)


def test_a_waiting_job_stays_the_twin_of_its_text_under_the_new_name(deploy):
    old, old_task = deploy("old", unique="doc:{n}")
    beat(old, "first")
    waiting = [old_task.using(delay=60).enqueue(n).id for n in range(5)]
    new, new_task = deploy("new", aliases=["old"], unique="doc:{n}")
    beat(new, "second")
    assert [new_task.enqueue(n).id for n in range(5)] == waiting

    # An older producer finds no twin now. The job that it makes must not take the place of the first.
    late = old_task.using(delay=60).enqueue(0)
    beat(new, "second")
    assert (new.jobs.get(late.id).task, new_task.enqueue(0).id) == ("new", waiting[0])


def test_a_tick_that_falls_during_the_deploy_runs_once(deploy, clock):
    deploy("old")[0].tasks.sync()
    clock.advance("61m")
    new, _ = deploy("new", aliases="old")
    assert [(job.task, job.tick.hour) for job in run_jobs(new)] == [("new", 1)]
    assert deploy("old")[0].tasks.get("old").name == "new"
    assert (stored(new), new.tasks.skips("new")) == ([("new", "new", True)], [])


def test_an_alias_that_comes_a_deploy_late_still_joins_the_two(deploy):
    old, task = deploy("old")
    task.enqueue()
    run_jobs(old)
    old.tasks.disable("old")
    waiting = task.enqueue()
    run_jobs(deploy("new")[0])
    app, _ = deploy("new", aliases=["old"])
    assert [job.id for job in run_jobs(app)] == [waiting.id]
    assert (stored(app), app.tasks.stats("new", fresh=True).successes) == ([("new", "new", False)], 2)


def test_the_old_name_finds_the_tasks_jobs(app):
    job = app.task(name="new", aliases=["old"])(lambda: None).enqueue()
    app.tasks.sync()
    assert [each.id for each in app.jobs.list(task="old")] == app.jobs.select("pending", "old").ids == [job.id]


def test_aliases_that_cannot_work_are_refused(app):
    app.task(name="a", aliases=["x"])(lambda: None)
    for options, cause in [
        ({"name": "b", "aliases": ["x"]}, "both have the alias"),
        ({"name": "x"}, "both a task and an alias"),
        ({"name": "b", "aliases": ["a"]}, "both a task and an alias"),
        ({"name": "b", "aliases": ["b"]}, "not its own"),
        ({"name": "b", "aliases": [7]}, "aliases"),
    ]:
        with pytest.raises(ConfigurationError, match=cause):
            app.task(**options)(lambda: None)
    with pytest.raises(ConfigurationError, match="set it on 'a'"):
        app.tasks.add("stored", "a", aliases=["y"])
