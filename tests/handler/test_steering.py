"""What a handler raises decides what becomes of its job."""

import asyncio
from datetime import timedelta

import pytest

from tests.support.apps import statuses
from tickwatch import (
    ConfigurationError,
    ExecutionError,
    Fail,
    InvalidArgumentError,
    JobCancelledError,
    Retry,
    Snooze,
    WaitTimeoutError,
    Worker,
    current_job,
)
from tickwatch.testing import EventRecorder, run_jobs

FORMS = """
import concurrent.futures
from tickwatch.execution import steering

class Flaky(ConnectionError): pass
class Hopeless(Flaky): pass

def act(code): exec(code)

OPTIONS = dict(retry_on=ConnectionError, no_retry_on=[Hopeless], retry_delay=500)

@app.task(on_failure=lambda error: mark("gave-up", error.job_id), **OPTIONS)
def plain(code: str): act(code)

@app.task(on_failure=lambda error: mark("gave-up", error.job_id), **OPTIONS)
async def awaited(code: str): act(code)

@app.register
class Classy(ScheduledTask):
    options = OPTIONS
    def handle(self, code: str): act(code)
    def failed(self, error): mark("gave-up", error.job_id)
"""

# The code, and then the job's state, its attempt's status, the attempts used and the seconds until the next.
CASES = [
    ("raise Retry(after=70)", "pending", "failed", 1, 70),
    ("raise Retry()", "pending", "failed", 1, 500),
    ("raise Snooze(after='5m')", "pending", "snoozed", 0, 300),
    ("raise Fail('no such customer')", "failed", "failed", 1, None),
    ("raise Flaky", "pending", "failed", 1, 500),
    ("raise Hopeless", "failed", "failed", 1, None),
    ("raise KeyError", "failed", "failed", 1, None),
    ("raise type('ConnectionError', (Exception,), {})", "failed", "failed", 1, None),
    ("raise ExceptionGroup('', [Snooze(60), Snooze(90)])", "pending", "snoozed", 0, 90),
    ("raise ExceptionGroup('', [Snooze(60), Retry(after=80), Flaky()])", "pending", "failed", 1, 80),
    ("raise ExceptionGroup('', [Flaky(), Fail()])", "failed", "failed", 1, None),
    ("sys.exit()", "completed", "success", 1, None),
    ("sys.exit(0)", "completed", "success", 1, None),
    ("sys.exit(3)", "failed", "failed", 1, None),
    ("sys.exit('')", "failed", "failed", 1, None),
    *(
        (f"raise type({name!r}, (Flaky,), {{}})", "pending", "failed", 1, 500)
        for name in ("Stopped", "JobStopped", "WorkerLost", "Timeout", "Cancelled", "Retry", "Snooze", "Fail")
    ),
]


def test_an_exception_means_the_same_in_every_form_of_task_and_its_name_means_nothing(define, drain):
    m = define(FORMS)
    jobs = [(m.app.enqueue(task, {"code": c[0]}).id, c) for task in ("plain", "awaited", "Classy") for c in CASES]
    drain(m.app)
    for job_id, case in jobs:
        job, [attempt] = m.app.jobs.get(job_id), m.app.jobs.executions(job_id)
        wait = None if job.finished else round((job.run_at - attempt.finished_at).total_seconds(), -1)
        assert (case[0], job.state, attempt.status, job.attempts, wait) == case, job.task
    assert sorted(int(job_id) for _, job_id in m.marks("gave-up")) == [id for id, c in jobs if c[1] == "failed"]


def test_a_snooze_uses_no_attempt_and_counts_in_no_figure(define, database_url):
    m = define(
        """
        @app.task(max_attempts=1)
        def wait_for_export():
            mark(current_job().attempt)
            if len(marks()) < 3:
                time.sleep(0.1)
                raise Snooze(after=0)
            return "there"
        """,
        database_url,
    )
    job = m.wait_for_export.enqueue()
    with EventRecorder(m.app) as events, Worker(m.app, failure_limit=1):
        assert m.app.jobs.result(job.id, timeout=30) == "there"
    assert (statuses(m.app, job), m.marks()) == (["snoozed", "snoozed", "success"], [["1"]] * 3)
    assert (len(events.named("task.snoozed")), events.named("task.failed")) == (2, [])
    stats, last = m.app.tasks.stats("wait_for_export", fresh=True), m.app.jobs.executions(job.id)[-1]
    assert (stats.success_rate, stats.total_executions, stats.p95_duration) == (1, 1, last.duration)


def test_a_job_that_keeps_snoozing_lets_the_others_in_its_lane_run(app):
    @app.task
    def poll(ready: bool):
        if not ready:
            raise Snooze(after=0)

    poll.enqueue(False), poll.enqueue(True)
    assert [job.state for job in run_jobs(app)] == ["pending", "completed"]


def test_a_retry_on_the_last_attempt_fails_the_job_with_its_cause(app):
    @app.task(max_attempts=1)
    def fetch():
        raise Retry(after=7) from ConnectionError("refused")

    fetch.enqueue()
    [job] = run_jobs(app)
    assert (job.state, str(job.error)) == ("failed", "Retry: ConnectionError: refused")


def test_jitter_adds_up_to_its_share_of_the_wait(app, clock):
    @app.task(retry_delay=100, retry_jitter=0.5)
    def flaky():
        raise ValueError

    flaky.enqueue_many([{}] * 40)
    waits = sorted((job.run_at - clock.now).total_seconds() for job in run_jobs(app))
    assert 100 <= waits[0] < 125 < waits[-1] <= 150


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"retry_on": "ValueError"}, "config file"),
        ({"no_retry_on": ["ValueError"]}, "exception classes"),
        ({"retry_on": ValueError()}, "exception classes"),
        ({"retry_jitter": 1.5}, "retry_jitter"),
        ({"soft_timeout": 60}, "shorter than timeout"),
        ({"soft_timeout": 0}, "soft_timeout"),
    ],
)
def test_options_that_cannot_work_are_refused(app, options, words):
    with pytest.raises(ConfigurationError, match=words):
        app.task(**options)(lambda: None)


@pytest.mark.parametrize("make", [lambda: Retry(7), lambda: Retry(after=-1), lambda: Snooze(float("nan"))])
def test_a_wait_that_is_no_duration_is_refused(make):
    with pytest.raises(InvalidArgumentError, match="after"):
        make()


def test_a_stored_task_has_its_own_zone_and_its_handlers_exception_classes(app, clock):
    seen = []

    @app.task(cron="0 9 * * *", timezone="Asia/Tokyo", no_retry_on=KeyError)
    def report():
        seen.append(current_job().tick.isoformat())
        raise KeyError

    app.tasks.add("paris", report, cron="0 1 * * *", timezone="Europe/Paris")
    app.tasks.add("inherits", report, cron="0 9 * * *")
    clock.advance(timedelta(days=1))
    assert [job.state for job in run_jobs(app)] == ["failed"] * 3
    assert sorted(seen) == ["2030-01-02T01:00:00+01:00", *["2030-01-02T09:00:00+09:00"] * 2]
    with pytest.raises(ConfigurationError, match="shared by all tasks"):
        app.tasks.add("other", report, retry_on=ValueError)


@pytest.mark.parametrize("awaited", [False, True])
def test_result_returns_the_value_or_raises_why_there_is_none(app, awaited):
    def result(job, **options):
        return asyncio.run(app.jobs.aresult(job.id, **options)) if awaited else app.jobs.result(job.id, **options)

    @app.task
    def half(n: int):
        if n % 2:
            raise Fail("odd")
        return n // 2

    even, odd, cancelled = half.enqueue_many({"n": n} for n in (4, 5, 6))
    app.jobs.cancel(cancelled.id)
    with pytest.raises(WaitTimeoutError):
        result(even, timeout=0.01)
    run_jobs(app)
    assert result(even) == 2
    with pytest.raises(ExecutionError, match="Fail: odd"):
        result(odd)
    with pytest.raises(JobCancelledError):
        result(cancelled)


def test_a_soft_timeout_is_raised_inside_the_handler(define, drain):
    m = define("""
        import functools

        @app.task(soft_timeout=0.1)
        def plain(catch: bool):
            try:
                while True:
                    print("x" * 40_000) if catch else time.sleep(30)
            except SoftTimeout if catch else ():
                return "tidied"

        @app.task(soft_timeout=0.1)
        async def awaited(catch: bool):
            try:
                async with asyncio.TaskGroup() as group:
                    sleeper = group.create_task(asyncio.sleep(30))
            except Exception if catch else ():
                await asyncio.sleep(0.01)
                return "tidied" if sleeper.cancelled() and not asyncio.current_task().cancelling() else "not"

        @app.task(soft_timeout=0.1)
        def handing_on(catch: bool): return awaited(catch)

        @app.task(soft_timeout=0.1)
        def quick(): pass

        @app.task
        def after(): time.sleep(0.2)
    """)
    jobs = [(task.enqueue(True), task.enqueue(False)) for task in (m.plain, m.awaited, m.handing_on)]
    others = [m.quick.enqueue(), m.after.enqueue()]
    drain(m.app)
    for caught, uncaught in jobs:
        assert m.app.jobs.result(caught.id, timeout=0) == "tidied"
        job = m.app.jobs.get(uncaught.id)
        assert (job.state, job.error.type, job.error.file) == ("pending", "SoftTimeout", m.__file__)
    assert [statuses(m.app, job) for job in others] == [["success"]] * 2


def test_the_timeout_still_ends_a_handler_that_ignores_the_soft_one(define):
    m = define("""
        @app.task(soft_timeout=0.1, timeout=0.4)
        def stubborn():
            while True:
                try:
                    time.sleep(30)
                except Exception as error:
                    mark(type(error).__name__)
    """)
    [job] = Worker(m.app).execute(["stubborn"])
    assert (statuses(m.app, job), m.marks()) == (["timeout"], [["SoftTimeout"]])
