import subprocess
import threading
from collections import Counter

import pytest
from opentelemetry.sdk.trace import TracerProvider
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.openmetrics.parser import text_string_to_metric_families as parse_openmetrics
from prometheus_client.parser import text_string_to_metric_families as parse_text
from starlette.applications import Starlette
from starlette.testclient import TestClient

from tests.support.servers import find_program
from tests.support.staging import claim, failing_task, idle_task
from tests.support.waiting import wait_until
from tickwatch import Scheduler, Worker
from tickwatch.testing import run_jobs
from tickwatch_health import SchedulerHealthCheck, Thresholds, instrument
from tickwatch_health.metrics import counters, fleet
from tickwatch_health.routes import health_routes

ODD_NAME = 'say "hi" \\ {é} 100%s'


@pytest.fixture(autouse=True)
def unhurried(monkeypatch):
    monkeypatch.setattr("tickwatch_health.backlog.WAIT", 30)


def samples(app, accept=""):
    SchedulerHealthCheck(app, Thresholds(timeout=30, recovery=0)).check(fresh=True)
    body, _ = instrument(app).render(accept)
    families = (parse_openmetrics if accept else parse_text)(body.decode())
    return [sample for family in families for sample in family.samples if sample.name.startswith("tickwatch_")]


def scrape(app):
    """Map each series, as its short name followed by its label values, to its value."""
    return {(s.name.removeprefix("tickwatch_"), *s.labels.values()): s.value for s in samples(app)}


def test_promtool_finds_nothing_to_complain_of(app):
    instrument(app)
    idle_task(app, ODD_NAME, every=1).enqueue()
    run_jobs(app)
    body, _ = instrument(app).render()
    command = [find_program("promtool", package="prometheus"), "check", "metrics"]
    result = subprocess.run(command, input=body, capture_output=True, check=False)
    assert (result.returncode, result.stdout, result.stderr) == (0, b"", b"")
    assert b"\npython_info{" in body


def test_both_formats_say_what_the_library_would(app):
    registry = CollectorRegistry()
    registry.register(instrument(app))
    idle_task(app, ODD_NAME, every=1).enqueue()
    run_jobs(app)
    ours = samples(app)
    assert ours == [sample for family in parse_text(generate_latest(registry).decode()) for sample in family.samples]
    assert ours == samples(app, "application/openmetrics-text; version=1.0.0")
    assert {"task": ODD_NAME} in [sample.labels for sample in ours]


@pytest.mark.parametrize(
    ("accept", "answered"),
    [
        ("*/*", "text/plain; version=0.0.4"),
        ("text/plain;version=1.0.0;escaping=allow-utf-8", "text/plain; version=1.0.0"),
        ("application/openmetrics-text;version=0.0.1,text/plain;version=0.0.4;q=0.5", "text/plain; version=0.0.4"),
        ("application/openmetrics-text;version=1.0.0,text/plain;q=0.5", "application/openmetrics-text; version=1.0.0"),
        ("application/openmetrics-text;version=7.1.2", "application/openmetrics-text; version=1.0.0"),
    ],
)
def test_a_scraper_gets_the_format_and_the_compression_that_it_accepts(app, accept, answered):
    client = TestClient(Starlette(routes=health_routes(app)))
    for encodings, used in [("gzip, br", "gzip"), ("identity", None), ("gzip;q=0", None)]:
        response = client.get("/metrics", headers={"Accept": accept, "Accept-Encoding": encodings})
        assert response.headers["content-type"].startswith(answered)
        assert response.headers.get("content-encoding") == used
        assert "\ntickwatch_build_info{" in response.text
        assert response.text.endswith("# EOF\n") == ("openmetrics" in answered)


def test_series_start_at_zero_and_churn_adds_none(app, clock):
    instrument(app)
    idle_task(app, every=60)
    broken = failing_task(app, max_attempts=1)
    before = scrape(app)
    assert [before["executions_total", status, "broken"] for status in ("failed", "timeout", "lost")] == [0, 0, 0]
    assert before["skipped_ticks_total", "missed", "report"] == before["loop_errors_total", "ticks"] == 0
    for number in range(20):
        app.tasks.add(f"customer{number}", "report", every=60)
        broken.using(key=f"key{number}").enqueue()
    clock.advance(180)
    run_jobs(app)
    for _ in range(2):
        with Worker(app, run_jobs=False):
            pass
    after = scrape(app)
    assert after.keys() == before.keys()
    assert after["executions_total", "success", "report"] == 21
    assert after["skipped_ticks_total", "missed", "report"] == 42
    assert after["jobs_failed_total", "broken"] == after["jobs_dispatched_total", "broken"] == 20


def test_made_up_handlers_and_queues_stay_bounded(app):
    instrument(app)
    for number in range(counters.MOST_UNDEFINED_HANDLERS + 10):
        app.enqueue(f"handler{number}", queue=f"queue{number}")
    found = scrape(app)
    assert found["jobs_dispatched_total", "(other)"] == 10
    depths = [value for key, value in found.items() if key[0] == "queue_jobs" and key[2] == "due"]
    assert (len(depths), sum(depths)) == (fleet.MOST_UNDECLARED_QUEUES + 1, counters.MOST_UNDEFINED_HANDLERS + 10)


def test_lag_retries_and_queues_are_measured(app, clock):
    instrument(app)
    failing_task(app).enqueue()
    clock.advance(20)
    run_jobs(app)
    idle_task(app, queue="mail").enqueue_many([{}] * 3)
    clock.advance(7)
    claim(app, limit=1)
    found = scrape(app)
    assert (found["retries_total", "broken"], found["jobs_failed_total", "broken"]) == (1, 0)
    assert [found["execution_lag_seconds_bucket", edge, "broken"] for edge in ("5.0", "30.0", "+Inf")] == [0, 1, 1]
    assert found["execution_lag_seconds_sum", "broken"] == 20
    assert [found["queue_jobs", "mail", state] for state in ("due", "running", "scheduled")] == [2, 1, 0]
    assert (found["queue_jobs", "scheduler", "scheduled"], found["queue_oldest_due_age_seconds", "mail"]) == (1, 7)
    assert (found["task_failing", "broken"], found["task_due_jobs", "report"]) == (1, 2)


def test_last_success_and_next_due_survive_a_restart(app, clock, sqlite_url):
    idle_task(app, every=60)
    clock.advance(60)
    run_jobs(app)
    restarted = Scheduler(sqlite_url)
    found = scrape(restarted)
    restarted.close()
    assert found["task_last_success_timestamp_seconds", "report"] == clock.now.timestamp()
    assert found["task_next_due_timestamp_seconds", "report"] == clock.now.timestamp() + 60


def test_a_slow_count_of_the_backlog_does_not_hold_up_a_scrape(app, monkeypatch):
    idle_task(app).enqueue()
    assert scrape(app)["queue_jobs", "scheduler", "due"] == 1
    release = threading.Event()
    monkeypatch.setattr("tickwatch_health.backlog.WAIT", 0.01)
    monkeypatch.setattr(app.repository.jobs, "backlog", lambda: release.wait() and [])
    assert scrape(app)["queue_jobs", "scheduler", "due"] == 1
    release.set()


def test_events_that_a_slow_receiver_missed_are_counted(app, monkeypatch):
    monkeypatch.setattr("tickwatch.runtime.delivery.MAILBOX_SIZE", 2)
    instrument(app)
    app.events.listen("task.dispatched")(lambda event: None)
    idle_task(app).enqueue_many([{}] * 5)
    found = scrape(app)
    assert (found["events_dropped_total",], found["jobs_dispatched_total", "report"]) == (3, 5)


def test_a_traced_execution_leaves_an_exemplar(app, monkeypatch):
    provider = TracerProvider(shutdown_on_exit=False)
    monkeypatch.setattr("opentelemetry.trace._TRACER_PROVIDER", provider)
    instrument(app)
    with provider.get_tracer("test").start_as_current_span("request") as span:
        idle_task(app).enqueue()
    run_jobs(app)
    exemplars = [sample.exemplar for sample in samples(app, "application/openmetrics-text") if sample.exemplar]
    assert [each.labels for each in exemplars] == [{"trace_id": f"{span.get_span_context().trace_id:032x}"}]


ENDINGS = """
app.defaults["max_attempts"] = 1

@app.task
def succeeds(): pass

@app.task
def raises(): raise ValueError(time.time())

@app.task(timeout=0.2)
def overruns(): time.sleep(100)

@app.task
def crashes(): os.kill(os.getpid(), signal.SIGSEGV)

@app.task
def is_cancelled():
    mark("started")
    time.sleep(100)

@app.task
def is_reaped(): pass
"""


def test_counters_equal_the_rows_however_attempts_end_and_whatever_receivers_do(define, monkeypatch):
    monkeypatch.setattr("tickwatch.worker.services.heartbeat.NEWCOMER_WAIT", 0)
    module, release = define(ENDINGS), threading.Event()
    app = module.app
    instrument(app)
    app.events.listen("task.executed", "task.failed")(lambda event: 1 / 0)
    app.events.listen("task.executed", "task.failed")(lambda event: release.wait())
    jobs = [module.is_reaped.enqueue()]
    claim(app, worker="dead")
    with app.repository.db.engine.connect() as connection:
        connection.exec_driver_sql("UPDATE tickwatch_jobs SET lease_until = 0")
    jobs += [app.enqueue(name) for name in ("succeeds", "raises", "overruns", "crashes", "is_cancelled")]
    with Worker(app, concurrency=2):
        try:
            wait_until(lambda: module.marks("started"))
            app.jobs.cancel(jobs[-1].id)
            wait_until(lambda: all(app.jobs.get(job.id).finished for job in jobs))
        finally:
            release.set()
    rows = Counter((each.status, each.task) for each in app.repository.history.executions(None, 100))
    found = scrape(app)
    assert {key[1:]: value for key, value in found.items() if key[0] == "executions_total" and value} == rows
    assert {status for status, _ in rows} == {"success", "failed", "timeout", "lost", "cancelled"}
    assert found["execution_peak_memory_bytes", "succeeds"] > 1e6
