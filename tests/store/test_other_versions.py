"""Processes that go on running while the schema changes under them."""

from contextlib import closing

import pytest
from sqlalchemy.exc import DBAPIError

from tests.support.nodes import Node
from tests.support.schemas import engine_for, execute, restore
from tests.support.waiting import wait_until
from tickwatch import Scheduler
from tickwatch.errors import SchemaError
from tickwatch.store.schema import VERSION

# The statements of version 1, cut down to the columns that they name.
JOB = (
    'app, task_id, task, handler, queue, priority, run_at, enqueued_at, tick, "exclusive", attempts, max_attempts, '
    'worker, "key", args, metadata, overrides, trace'
)
HELD = "phase = 2 AND worker = 'gone'"
STILL_WORK = [
    'SELECT id, name, revision, handler, description, runner, "stored", has_on_failure, cron, timezone, "group", '
    "options, own_options, overrides, args, scheduled_since, disabled_at, retired_at, next_tick, jitter_offset, "
    "due_at, error FROM tickwatch_tasks",
    f"INSERT INTO tickwatch_jobs (token, phase, lane, {JOB}) VALUES (0, 1, 'default\x1fhello\x1fscheduler', 'default', "
    "NULL, 'hello', 'hello', 'scheduler', 0, 1, 1, NULL, false, 0, NULL, NULL, NULL, '{}', NULL, NULL, NULL)",
    "INSERT INTO tickwatch_keys (\"key\", app, job_id) SELECT 'new', app, id FROM tickwatch_jobs WHERE task = 'hello'",
    f"UPDATE tickwatch_jobs SET lease_until = lease_until + lease, log = 'so far' WHERE {HELD} AND cancelled IS NULL",
    f"UPDATE tickwatch_jobs SET token = token, lost = false, error = NULL WHERE {HELD}",
    f"INSERT INTO tickwatch_history ({JOB}, job_id, token, status, job_state, started_at, finished_at, duration, "
    f"memory, peak_memory, result, error, log) SELECT {JOB}, id, token, 'success', 'completed', 1, 2, 1, 1, 1, '42', "
    f"NULL, log FROM tickwatch_jobs WHERE {HELD}",
    f"DELETE FROM tickwatch_jobs WHERE {HELD}",
    "INSERT INTO tickwatch_totals (task, app, executions, successes, failures, seconds, last_status, last_at, "
    "last_success_at) VALUES ('hello', 'default', 1, 1, 0, 1, 'success', 2, 2)",
    "INSERT INTO tickwatch_activity (app, minute, executions, successes, failures, lag_seconds, max_lag_seconds) "
    "VALUES ('default', 0, 1, 1, 0, 0, 0)",
]
MUST_FAIL = {
    "claim": "UPDATE tickwatch_jobs SET claimed_at = 1 WHERE phase = 9",
    "reap": "SELECT id, claimed_at FROM tickwatch_jobs",
    "tick and promote": "SELECT maintenance_since, maintenance_until FROM tickwatch_apps",
    "sync and change tasks": "SELECT digest FROM tickwatch_apps",
    "heartbeat and prune": "DELETE FROM tickwatch_workers WHERE seen_at < 0",
}


def test_a_process_of_version_1_can_enqueue_and_finish_but_decides_nothing(database_url):
    url = restore(database_url)
    execute(url, *MUST_FAIL.values())
    with closing(Scheduler(url)) as app:
        app.repository.migrate()
        for statement in MUST_FAIL.values():
            with pytest.raises(DBAPIError, match="column"):
                execute(url, statement)
        execute(url, *(each.replace('"', "`") if url.startswith("mysql") else each for each in STILL_WORK))
        assert (app.jobs.get(key="running").result, app.jobs.get(key="new").state) == (42, "pending")


def refuses(enqueue):
    try:
        enqueue()
    except SchemaError as error:
        return f"schema version {VERSION + 1}" in str(error)
    return False


def test_running_processes_notice_a_newer_schema_and_finish_only_the_jobs_that_they_hold(define, database_url):
    m = define(
        """
        @app.task
        def held():
            mark("held")
            until("go")

        @app.task
        def later():
            mark("later")
        """,
        database_url,
    )
    with (
        Node(m.HERE, "-A", m.__name__, "serve", "--grace", "1s") as node,
        closing(Scheduler(database_url)) as in_transaction,
        engine_for(database_url) as engine,
    ):

        def enqueue_in_transaction():
            with engine.begin() as connection:
                in_transaction.enqueue("other", connection=connection)

        held, later = m.held.enqueue(), m.later.using(delay=3600).enqueue()
        enqueue_in_transaction()
        wait_until(lambda: m.marks("held"))
        node.wait_ready()
        execute(database_url, "UPDATE tickwatch_version SET version = version + 1")

        node.wait_for(f"schema version {VERSION + 1}.*Upgrade Tickwatch", timeout=15)
        execute(database_url, f"UPDATE tickwatch_jobs SET phase = 1, run_at = 1 WHERE id = {later.id}")
        wait_until(lambda: refuses(lambda: m.app.enqueue("other")), timeout=10)
        wait_until(lambda: refuses(enqueue_in_transaction), timeout=10)
        node.wait_for(f"claim.*schema version {VERSION + 1}", timeout=15)

        wait_until(lambda: "Upgrade Tickwatch" in node.get("/health/scheduler").text, timeout=10)
        assert node.get("/health/scheduler").json()["status"] == "critical"

        lease = f"SELECT lease_until FROM tickwatch_jobs WHERE id = {held.id}"
        before = execute(database_url, lease)
        wait_until(lambda: execute(database_url, lease) > before, timeout=10, message="the lease is renewed")
        (m.HERE / "go").touch()
        wait_until(lambda: m.app.jobs.get(held.id).state == "completed", timeout=10)
        assert node.stop() == 0
    assert m.marks() == [["held"]]
