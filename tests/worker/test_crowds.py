"""Many tasks that fall due at one instant."""

from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from tests.support.waiting import wait_until
from tickwatch import Worker
from tickwatch.repository.records import TaskChanges
from tickwatch.scheduling.ticker import CROWD
from tickwatch.tasks import reconcile

TASKS = 5 * CROWD


def test_a_crowd_is_written_ahead_and_each_tick_runs_once_and_not_early(define, postgres_url):
    m = define(
        """
        @app.task
        def report(): mark(current_job().task, current_job().tick.timestamp(), time.time())
        """,
        postgres_url,
    )
    m.app.tasks.add("model", m.report, every=3, start_at=datetime.now(UTC) + timedelta(seconds=3))
    copies = [replace(m.app.tasks.row("model"), id=0, name=f"copy-{n}") for n in range(TASKS - 1)]
    m.app.repository.tasks.change(
        ["model"], lambda _, now: TaskChanges(save=[reconcile.define(c, None, now).save[0] for c in copies])
    )

    def written_ahead():
        return any(job.enqueued_at == job.tick for job in m.app.jobs.list("completed"))

    with Worker(m.app), Worker(m.app):
        wait_until(written_ahead, 90)
        tick = m.marks()[-1][1]
        # On a busy machine, the last job of a task may still be in the way.
        wait_until(lambda: len(_accounted(m, tick)) >= TASKS, 60)
    assert sorted(_accounted(m, tick)) == sorted(["model", *(task.name for task in copies)])
    assert all(float(started) >= float(due) for _, due, started in m.marks())


def _accounted(m, tick):
    skips = m.app.repository.history.skips(None, 100 * TASKS)
    skipped = [s.task for s in skips if s.first_tick.timestamp() <= float(tick) <= s.last_tick.timestamp()]
    return skipped + [task for task, due, _ in m.marks() if due == tick]
