"""Stops that no check was written for: health finds them by what is, and is not, on record."""

import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import NullPool, create_engine

from tests.health.test_grading import faults, reasons
from tests.health.test_probes import client_of
from tests.support.receiver import Receiver
from tests.support.staging import beat, failing_task, idle_task
from tests.support.waiting import wait_until
from tickwatch import Scheduler, StorageError, Worker
from tickwatch.monitoring.queries import silence
from tickwatch.scheduling.ticker import Ticker
from tickwatch.testing import run_jobs
from tickwatch_health import SchedulerHealthCheck, Thresholds, monitor, writes
from tickwatch_health.alerts import Alerts, deliverer, health_poller, outage, service


def execute(app, sql):
    with app.repository.db.engine.connect() as connection:
        connection.exec_driver_sql(sql)


def run_for(app, clock, minutes):
    for _ in range(minutes):
        clock.advance(60)
        run_jobs(app)


@pytest.mark.parametrize(
    "damage", ["due_at = NULL", "due_at = due_at + 86400000000", "next_tick = NULL, due_at = NULL"]
)
def test_a_task_whose_cursor_hides_it_is_named_until_it_ticks_again(app, clock, damage):
    idle_task(app, every=60), idle_task(app, "other", every=60)
    run_for(app, clock, 2)
    row = app.repository.tasks.get("report")
    execute(app, f"UPDATE tickwatch_tasks SET {damage} WHERE name = 'report'")
    clock.advance(91)
    app.tasks.run_now("report")
    app.run_due()
    beat(app)
    assert faults(app) == {"ticks": "degraded"}
    assert "The schedule of 'report' has had a tick that became neither a job nor a skip" in reasons(app)
    execute(app, f"UPDATE tickwatch_tasks SET next_tick = {row.next_tick}, due_at = {row.due_at} WHERE id = {row.id}")
    run_jobs(app)
    assert faults(app) == {}


def test_jobs_that_vanish_are_noticed_although_the_cursor_moves_on(app, clock):
    idle_task(app, every=60)
    run_for(app, clock, 1)
    execute(app, "CREATE TRIGGER eat AFTER INSERT ON tickwatch_jobs BEGIN DELETE FROM tickwatch_jobs; END")
    run_for(app, clock, 1)
    assert faults(app) == {}
    clock.advance(31)
    assert faults(app) == {"ticks": "degraded"}


def test_skips_pruned_history_and_time_out_of_service_are_not_silence(app, clock):
    idle_task(app, every=3600, misfire="skip"), idle_task(app, "yearly", cron="0 1 1 1 *")
    failing_task(app, every=3600, retry_delay="1d")
    clock.advance("1h")
    run_jobs(app)
    for change in (
        lambda: None,
        lambda: app.tasks.disable("report"),
        lambda: app.tasks.enable("report"),
        lambda: app.maintenance(True),
        lambda: app.maintenance(False),
    ):
        clock.advance("65m")
        change()
        run_jobs(app)
        clock.advance(60)
        assert faults(app) == {}
    clock.advance("1h")
    run_jobs(app)
    clock.advance(60)
    app.repository.history.prune(0, 1_000)
    assert faults(app) == {}


def test_a_task_that_waits_for_its_turn_in_a_catch_up_is_not_silent(app, clock):
    for number in range(5):
        idle_task(app, f"poll{number}", every=60, misfire="all")
    clock.advance("1d")
    Ticker(app.repository, app.events).step()
    assert any(row.due_at > app.queries.now() > row.next_tick + 3600e6 for row in app.repository.tasks.all())
    assert app.queries.tasks.silence_audit().run(app.queries.jobs.fleet_state(), 30) == []


def test_each_pass_reads_one_page_of_stored_tasks_and_all_are_reached(app, clock, monkeypatch):
    monkeypatch.setattr(silence, "PAGE", 4)
    idle_task(app, "zebra", every=3600)
    for number in range(12):
        app.tasks.add(f"customer{number:02}", "zebra", every=3600)
    execute(app, "UPDATE tickwatch_tasks SET due_at = NULL WHERE name IN ('customer09', 'zebra')")
    clock.advance("1h")
    run_jobs(app)
    clock.advance(60)
    audit, fleet = app.queries.tasks.silence_audit(), app.queries.jobs.fleet_state()
    passes = [sorted(name for name, _ in audit.run(fleet, 30)) for _ in range(5)]
    assert passes == [["zebra"]] * 2 + [["customer09", "zebra"]] * 3


@pytest.mark.parametrize(("table", "loop"), [("history", "outcomes"), ("workers", "heartbeat")])
def test_a_loop_whose_writes_are_all_refused_is_named(define, monkeypatch, table, loop):
    monkeypatch.setattr("tickwatch.worker.supervisor.FAILING_AFTER", 0.2)
    monkeypatch.setattr("tickwatch.worker.services.heartbeat.BEAT", 0.2)
    monkeypatch.setattr(monitor, "UNHEARD_FOR", 0.2)
    module = define("@app.task\ndef work(): ...")
    with Worker(app := module.app) as worker:
        refuse = "BEGIN SELECT RAISE(ABORT, 'secret words'); END"
        wait_until(lambda: tried(app, f"CREATE TRIGGER refuse BEFORE INSERT ON tickwatch_{table} {refuse}"))
        wait_until(lambda: tried(app, "DELETE FROM tickwatch_workers"))
        module.work.enqueue()
        wait_until(lambda: faults(app).get("loops") == "degraded")
        assert f"the {loop} loop of worker {worker.id}" in reasons(app)
        assert "secret" not in reasons(app)
        wait_until(lambda: tried(app, "DROP TRIGGER refuse"))
        wait_until(lambda: faults(app) == {})


def tried(app, sql):
    with closing(sqlite3.connect(app.storage.location, timeout=20, isolation_level=None)) as connection:
        return connection.execute(sql)


def assert_unusable(client, words, *secrets):
    def named():
        health, ready = client.get("/health/scheduler"), client.get("/health/ready")
        return all(each.status_code == 503 and words in each.text for each in (health, ready)) and (health, ready)

    health, ready = wait_until(named)
    assert health.json()["checks"]["repository"]["status"] == "critical"
    assert len(health.json()["reasons"]) == 1
    assert "\ntickwatch_database_up 0.0\n" in client.get("/metrics").text
    assert [secret for secret in secrets if secret in health.text + ready.text] == []


def assert_recovers(client):
    wait_until(lambda: all(client.get(f"/health/{path}").status_code == 200 for path in ("scheduler", "ready")))


@pytest.fixture
def hurried(monkeypatch):
    monkeypatch.setattr(monitor, "CACHE_FOR", 0.05)
    monkeypatch.setattr(writes, "PROBE_EVERY", 0.05)
    for module in (deliverer, outage, service, health_poller):
        monkeypatch.setattr(module, "POLL", 0.05)


def test_a_locked_sqlite_file_is_critical_for_a_process_that_wrote_before_and_for_a_new_one(app, sqlite_url, hurried):
    client = client_of(app)
    SchedulerHealthCheck(app, Thresholds(recovery=0, timeout=30, write_delay=0.3))
    assert_recovers(client)
    with closing(sqlite3.connect(app.storage.location, timeout=20)) as other, closing(Scheduler(sqlite_url)) as new:
        other.execute("BEGIN IMMEDIATE")
        assert_unusable(client, "is locked by another connection", app.storage.location)
        assert_unusable(newcomer := client_of(new, timeout=0.5), "is locked by another connection")
        other.rollback()
        assert_recovers(client)
        assert_recovers(newcomer)


@pytest.mark.parametrize(
    ("server", "lock"),
    [
        ("postgres", "LOCK TABLE tickwatch_jobs"),
        ("postgres", "LOCK TABLE tickwatch_jobs IN SHARE MODE"),
        ("mariadb", "LOCK TABLES tickwatch_jobs WRITE"),
    ],
)
def test_a_locked_table_is_named_before_any_statement_times_out(request, server, lock, hurried):
    url = request.getfixturevalue(f"{server}_url")
    engine = create_engine(url.replace("mysql:", "mysql+pymysql:"), poolclass=NullPool)
    with closing(Scheduler(url)) as app:
        client = client_of(app)
        assert_recovers(client)
        SchedulerHealthCheck(app, Thresholds(recovery=0, timeout=0.5, write_delay=0.3))
        with engine.connect() as other:
            other.exec_driver_sql(lock)
            assert_unusable(client, "is locked by another connection")
        client_of(app)
        assert_recovers(client)


def test_a_full_disk_is_critical_even_while_small_writes_fit(app, hurried, monkeypatch):
    client, task = client_of(app), app.task(name="store")(lambda text: None)
    app.tasks.sync()
    with app.repository.db.engine.connect() as connection:
        connection.exec_driver_sql("PRAGMA max_page_count = 100")
    with pytest.raises(StorageError, match="full"):
        task.enqueue("x" * 900_000)
    assert_unusable(client, "disk is full", app.storage.location)
    monkeypatch.setattr(writes, "FULL_FOR", 0)
    assert_recovers(client)


def test_a_read_only_database_is_critical_and_alerts_while_alertmanager_is_reminded(
    postgres, postgres_url, hurried, monkeypatch
):
    def set_read_only(value):
        name = postgres_url.rpartition("/")[2]
        postgres.execute(f"ALTER DATABASE {name} SET default_transaction_read_only = {value}")
        postgres.execute(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'")

    def sent(name):
        return [alert for each in manager.requests for alert in each.json() if alert["labels"]["alertname"] == name]

    with closing(Scheduler(postgres_url)) as app, Receiver() as manager:
        client, alerts = client_of(app), Alerts(app)
        failing_task(app, max_attempts=1).enqueue()
        run_jobs(app)
        alerts.add_target(f"alertmanager://{manager.address}")
        with alerts:
            wait_until(lambda: sent("TickwatchAlertFailure") and alerts._deliverers[0].firing)
            set_read_only("on")
            assert_unusable(client, "is read-only", str(postgres.port), "postgres@")
            monkeypatch.setattr(outage, "REMIND_EVERY", 100_000)
            monkeypatch.setattr(outage, "DOWN_AFTER", 0.5)
            down = wait_until(lambda: sent("TickwatchAlertDatabase"))[0]
            assert "is read-only" in down["annotations"]["description"]
            wait_until(lambda: len(sent("TickwatchAlertFailure")) >= 4)
            assert not any("endsAt" in alert for alert in sent("TickwatchAlertFailure"))
            set_read_only("off")
            assert_recovers(client)
            wait_until(lambda: "endsAt" in sent("TickwatchAlertDatabase")[-1])


def test_a_monitor_whose_user_may_only_read_is_healthy(postgres, postgres_url):
    name = f"reader_{postgres_url.rpartition('_')[2]}"
    postgres.execute(f"CREATE ROLE {name} LOGIN IN ROLE pg_read_all_data")
    with (
        closing(Scheduler(postgres_url)) as app,
        closing(Scheduler(postgres_url.replace("postgres@", f"{name}@"))) as reader,
    ):
        app.storage.migrate()
        assert faults(reader) == {}


def test_another_node_takes_over_reporting_outages_from_one_that_was_killed(app, sqlite_url, clock):
    with closing(Scheduler(sqlite_url)) as newer:
        newer.configure(clock=clock)
        for each in (app, newer):
            Alerts(each).add_target(print)
        survivor, killed = (Alerts(each)._deliverers[0] for each in (app, newer))

        def steps(*deliverers):
            for each in deliverers:
                while each.step() == 0:
                    pass

        for _ in range(3):
            steps(survivor, killed, survivor)
            assert (survivor.reports_outages, killed.reports_outages) == (False, True)
            clock.advance(60)
        clock.advance(31)
        steps(survivor)
        assert survivor.reports_outages


def test_opening_a_database_that_has_skips_warns_of_nothing(app, sqlite_url, clock, caplog):
    idle_task(app, every=60)
    clock.advance("1h")
    app.run_due()
    with closing(Scheduler(sqlite_url)) as other:
        other.storage.migrate()
        assert other.queries.history.skips("report", 1)
    assert "had been reset" not in caplog.text
