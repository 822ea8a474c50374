"""The background loops: health, the heartbeat and an outage of the database."""

import pytest

from tests.support.proxy import Proxy
from tests.support.waiting import wait_until
from tickwatch.errors import ConfigurationError
from tickwatch.testing import EventRecorder
from tickwatch_health import SchedulerHealthCheck, Thresholds
from tickwatch_health.alerts import Alerts, health_poller, outage


def test_bad_health_fires_unprobed_and_stops_the_heartbeat_until_it_is_over(fleet, receiver, hurried):
    problems = []
    check = SchedulerHealthCheck(fleet.app, Thresholds(recovery=0, timeout=20))
    check.add_check("disk", lambda: " ".join(problems), "degraded")
    events, alerts = EventRecorder(fleet.app), Alerts(fleet.app)
    alerts.add_target(fleet.told.append)
    alerts.heartbeat_url = f"{receiver.url}/ping"
    with alerts:
        wait_until(lambda: receiver.requests)
        problems.append("The disk is full.")
        [alert] = wait_until(lambda: fleet.told)
        assert (alert.kind, alert.summary) == ("health", "Health is degraded. The disk is full.")
        assert events.named("health.changed")[0].new == "degraded"

        pings = len(receiver.requests)
        fleet.run()
        wait_until(lambda: len(fleet.told) == 2)
        # One may have been under way.
        assert len(receiver.requests) <= pings + 1

        problems.clear()
        wait_until(lambda: len(receiver.requests) > pings + 1)
        wait_until(lambda: fleet.clock.advance(15) or ("resolved", "health", None) in fleet.news())


def test_a_heartbeat_url_is_checked(app):
    with pytest.raises(ConfigurationError, match="heartbeat URL"):
        Alerts(app).heartbeat_url = "monitor.invalid/ping"


@pytest.mark.parametrize("fault", ["refuses", "hangs"])
def test_one_node_says_that_the_database_is_down_and_that_it_is_back(
    fleet_on, postgres, postgres_url, hurried, monkeypatch, fault
):
    monkeypatch.setattr(health_poller, "SETTLE", 1.0)
    with Proxy(postgres.port) as proxy:
        fleet = fleet_on(proxy.url(postgres_url))
        watchers = [fleet.watcher() for _ in range(3)]
        for app in fleet.apps:
            SchedulerHealthCheck(app, Thresholds(timeout=20))
        for alerts in watchers:
            alerts.start()
        deliverers = [alerts._deliverers[0] for alerts in watchers]
        wait_until(lambda: all(c._registered for c in deliverers) and sum(c.reports_outages for c in deliverers) == 1)

        def database_news():
            return [alert.status for alert in fleet.told if alert.kind == "database"]

        name = postgres_url.rpartition("/")[2]
        if fault == "hangs":
            proxy.drop()
        else:
            postgres.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
            postgres.execute(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'")
        monkeypatch.setattr(outage, "DOWN_AFTER", 1.0)
        wait_until(lambda: all(alerts._database.failing_for() > 1.5 for alerts in watchers) and database_news())
        [down] = [alert for alert in fleet.told if alert.kind == "database"]
        assert (down.status, down.severity) == ("firing", "critical")
        proxy.resume()
        postgres.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
        wait_until(lambda: database_news()[:2] == ["firing", "resolved"])
        for alerts in watchers:
            alerts.stop()
        assert "health" not in [alert.kind for alert in fleet.told[fleet.told.index(down) :]]
