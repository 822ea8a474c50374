"""Alerts and health while the database's clock is wrong, and after it has been put right."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.health.test_grading import faults, reasons
from tests.support.staging import idle_task
from tickwatch.testing import run_jobs
from tickwatch_health.alerts import clock_jumps
from tickwatch_health.alerts.clock_jumps import ClockJumps
from tickwatch_health.alerts.evaluation import Evaluation


def step(fleet, seconds):
    fleet.clock.set(fleet.clock.now + timedelta(seconds=seconds))
    run_jobs(fleet.app)


@pytest.mark.parametrize("put_right", [True, False])
def test_ticks_that_a_jump_passed_over_alert_only_if_the_clock_stays_so(fleet, monkeypatch, put_right):
    idle_task(fleet.app, every=60)
    alerts, jumps = fleet.watcher(), ClockJumps()
    for seconds in (0, 60, 3600, -3595 if put_right else 5):
        step(fleet, seconds)
        Evaluation(fleet.app, jumps=jumps).run("healthy")
        assert alerts.firing() == []
    monkeypatch.setattr(clock_jumps, "DOUBTED_FOR", 0)
    Evaluation(fleet.app, jumps=jumps).run("healthy")
    assert [alert.kind for alert in alerts.firing()] == ([] if put_right else ["missed"])


def test_an_alert_of_ticks_that_had_not_come_resolves_when_the_clock_is_put_right(fleet):
    idle_task(fleet.app, every=60)
    step(fleet, 0)
    alerts = fleet.watcher()
    for seconds in (3600, -3595):
        step(fleet, seconds)
        alerts.run_once()
    assert fleet.news() == [("firing", "missed", "report"), ("resolved", "missed", "report")]


@pytest.mark.parametrize("fast_by", [100, 3600])
def test_a_failure_alerts_after_the_clock_has_stepped_back(fleet, fast_by):
    step(fleet, 0)
    alerts = fleet.watcher()
    for seconds in (fast_by, -fast_by):
        step(fleet, seconds)
        alerts.run_once()
    fleet.run()
    alerts.run_once()
    assert fleet.news() == [("firing", "failure", "backup")]


def test_what_fired_and_was_not_delivered_while_the_clock_was_fast_is_told_and_resolves(fleet):
    def target(alert):
        assert fleet.clock.now < fast, "The target is down."
        fleet.told.append(alert)

    step(fleet, 0)
    alerts, fast = fleet.watcher(target), fleet.clock.now + timedelta(hours=1)
    step(fleet, 3600)
    fleet.run()
    alerts.run_once()
    step(fleet, -3595)
    alerts.run_once()
    fleet.run(broken=False)
    alerts.run_once()
    assert fleet.news() == [("firing", "failure", "backup"), ("resolved", "failure", "backup")]


def test_a_clock_that_restarts_at_1970_is_degraded_and_brings_back_no_old_failure(fleet):
    idle_task(fleet.app, every="30d")
    fleet.run()
    step(fleet, 7200)
    alerts, right = fleet.watcher(), fleet.clock.now
    fleet.clock.set(datetime(1970, 1, 2, tzinfo=UTC))
    run_jobs(fleet.app)
    alerts.run_once()
    assert faults(fleet.app) == {"ticks": "degraded"}
    assert "clock has gone back" in reasons(fleet.app)
    fleet.clock.set(right)
    alerts.run_once()
    assert (faults(fleet.app), fleet.news()) == ({}, [])
