import dataclasses
import json
import logging
import subprocess
import sys
import threading

import pytest

from tickwatch import ConfigurationError, Scheduler
from tickwatch.events import WorkerStopped
from tickwatch.runtime import delivery
from tickwatch.runtime.logs import log_events
from tickwatch.testing import EventRecorder, run_jobs


@pytest.fixture
def work(app):
    @app.task(retry_delay=0, max_attempts=2)
    def work(fail: bool = False):
        if fail:
            raise KeyError("gone")

    return work


def test_a_jobs_life_is_announced_in_order(app, work):
    app.tasks.sync()
    with EventRecorder(app) as recorder:
        job = work.enqueue(fail=True)
        run_jobs(app)
    attempt = ["task.started", "task.failed"]
    assert recorder.names == ["task.dispatched", "scheduler.completed", *attempt, *attempt]
    first, last = recorder.named("task.failed")
    assert (first.will_retry, last.will_retry, last.job_id, last.task_id) == (
        True,
        False,
        job.id,
        app.tasks.get("work").id,
    )
    assert (last.error.task, last.error.attempt, last.error.cause.file) == ("work", 2, __file__)
    with pytest.raises(AttributeError):
        last.attempt = 3


def test_receivers_of_every_kind_get_one_event_and_only_their_own_apps(app, work):
    seen = []

    def plain(event):
        seen.append("plain")

    @app.events.listen("task.executed")
    async def awaited(event):
        seen.append("async")

    @dataclasses.dataclass
    class Unhashable:
        def __call__(self, event):
            seen.append("object")

    app.events.listen("task.executed")(Unhashable())
    app.events.task_executed.connect(plain)
    app.events.listen("task.executed")(lambda event: seen.append("lambda"))
    Scheduler().events.listen()(seen.append)
    work.enqueue()
    run_jobs(app)
    assert sorted(seen) == ["async", "lambda", "object", "plain"]
    with pytest.raises(ConfigurationError, match=r"Did you mean 'task\.failed'"):
        app.events.listen("task.fail")


def test_a_receiver_that_raises_or_hangs_hurts_nobody(app, work, monkeypatch):
    monkeypatch.setattr(delivery, "MAILBOX_SIZE", 5)
    release, recorder = threading.Event(), EventRecorder(app)
    app.events.listen("task.dispatched")(lambda event: release.wait())
    app.events.tap("task.dispatched", lambda events: sys.exit(1))
    work.enqueue_many([{}] * 8)
    assert (len(recorder.events), app.events.dropped, app.events.flush(0)) == (8, 3, False)
    release.set()
    assert [job.state for job in run_jobs(app)] == ["completed"] * 8


def test_a_flood_is_logged_as_some_lines_and_a_count(app, work, caplog):
    caplog.set_level(logging.INFO, "tickwatch")
    log = log_events(app.events)
    work.enqueue_many([{}] * 60)
    run_jobs(app)
    app.events.publish([WorkerStopped("w")])
    log.flush()
    assert sum("work succeeded" in line for line in caplog.messages) == 50
    assert "10 more task.executed events were not logged one by one" in caplog.messages


@pytest.mark.parametrize("as_json", [True, False])
def test_an_errors_text_stays_inside_its_own_log_record(define, as_json):
    module = define("""
        @app.task(max_attempts=1)
        def work():
            raise ValueError("two\\nlines \\x1b[2J redis://:hunter2@host")
    """)
    module.work.enqueue()
    script = (
        f"from {module.__name__} import *; from tickwatch import testing; from tickwatch.runtime import logs;"
        f"from tickwatch.runtime import log_setup; log_setup.configure_logging(as_json={as_json}); "
        "logs.log_events(app.events); testing.run_jobs(app)"
    )
    output = subprocess.run([sys.executable, "-c", script], cwd=module.HERE, capture_output=True, text=True).stderr
    assert "hunter2" not in output
    assert "\x1b" not in output
    [record] = [line for line in output.splitlines() if not line.startswith(" ")]
    assert json.loads(record)["event"] == "task.failed" if as_json else "work failed (job 1" in record
