from datetime import timedelta

from tickwatch import Scheduler
from tickwatch.store import renames
from tickwatch.testing import run_jobs


def test_a_renamed_task_keeps_its_state_jobs_history_and_stored_tasks(database_url, clock, monkeypatch):
    monkeypatch.setattr(renames, "RENAME_BATCH", 2)

    def deploy(name):
        app = Scheduler(database_url)
        app.configure(clock=clock)
        app.task(lambda: None, name="bystander")
        return app, app.task(lambda: name, name=name, every=3600)

    app, task = deploy("old")
    for _ in range(5):
        task.enqueue()
    app.enqueue("bystander")
    run_jobs(app)
    app.tasks.add("stored", "old")
    app.tasks.disable("old")
    clock.advance(timedelta(hours=2))
    app.tasks.enable("old")
    before = app.tasks.disable("old")
    waiting = [task.enqueue(), app.enqueue("stored")]
    app.close()

    app, _ = deploy("new")
    for _ in range(2):
        app.tasks.names.rename("old", "new")
    after = app.tasks.get("new")
    assert (after.id, after.enabled, app.tasks.get("stored").handler) == (before.id, False, "new")
    run_jobs(app)
    assert [app.jobs.get(job.id).result for job in waiting] == ["new", "new"]
    assert (len(app.tasks.history("new")), len(app.tasks.skips("new")), len(app.tasks.history("bystander"))) == (
        6,
        1,
        1,
    )
    assert app.queries.history.totals(["new"])["new"].executions == 6
    assert app.tasks.list(retired=True) == []
    app.close()
