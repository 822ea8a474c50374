import math
from decimal import Decimal

import pytest

from tests.support.waiting import wait_until
from tickwatch import InvalidArgumentError, Progress, Worker, current_job
from tickwatch.testing import EventRecorder, run_jobs

ROWS = """
    def count():
        job = current_job()
        for row in range(1, 20_001):
            job.progress(row, 50_000, "rows")

    @app.task
    def plain():
        count()
        until("go")
        current_job().progress(50_000, 50_000)

    @app.task
    async def awaited():
        count()
        await asyncio.to_thread(until, "go")
        current_job().progress(50_000, 50_000)
"""


def test_the_latest_progress_shows_while_the_job_runs_and_stays_when_it_ends(define, database_url):
    m = define(ROWS, database_url)
    ids = [m.plain.enqueue().id, m.awaited.enqueue().id]
    with EventRecorder(m.app) as events, Worker(m.app):
        wait_until(lambda: [m.app.jobs.get(id).progress for id in ids] == [Progress(20_000, 50_000, "rows")] * 2)
        (m.HERE / "go").touch()
        assert [m.app.jobs.wait(id, 30).progress for id in ids] == [Progress(50_000, 50_000)] * 2
    announced = events.named("task.progressed")
    assert {event.job_id for event in announced} == set(ids)
    assert len(announced) < 50


def test_progress_outlasts_a_snooze_and_a_final_failure_but_not_a_retry(define, drain):
    m = define("""
        @app.task
        def work(error: str):
            current_job().progress(3, note="odd \\0 \\ud800")
            raise eval(error)
    """)
    ids = [m.work.enqueue(error).id for error in ("Snooze(60)", "Fail()", "Retry()")]
    drain(m.app)
    reached = Progress(3, None, "odd \\x00 \\ud800")
    assert [m.app.jobs.get(id).progress for id in ids] == [reached, reached, None]


def test_progress_takes_any_real_number_and_refuses_the_rest(app):
    @app.task
    def work():
        for done in (-1, math.nan, math.inf, 2**64, "3", None, 1j):
            with pytest.raises(InvalidArgumentError, match="done must be a number"):
                current_job().progress(done)
        current_job().progress(Decimal("0.5"), 2.0)

    work.enqueue()
    [job] = run_jobs(app)
    assert (job.state, str(job.progress), job.progress.share) == ("completed", "0.5 of 2", 0.25)
