import threading

import pytest

from tests.support.receiver import Receiver
from tests.support.waiting import wait_until
from tickwatch import Scheduler
from tickwatch.testing import run_jobs
from tickwatch_health.alerts import Alerts


class Fleet:
    """Apps that share a database as processes would, with a task that fails while `broken` says so."""

    def __init__(self, url, clock):
        self.url, self.clock = url, clock
        self.broken = True
        self.error = "the disk is full"
        self.told = []
        self.apps = []
        self.app = self.node()

    def node(self):
        app = Scheduler(self.url)
        app.configure(clock=self.clock)

        @app.task(max_attempts=1, name="backup")
        def backup():
            if self.broken:
                raise OSError(self.error)

        self.apps.append(app)
        return app

    def watcher(self, target=None, secret=None):
        """Return the alerts of a further node, which has met the fleet."""
        alerts = Alerts(self.node())
        alerts.add_target(target or self.told.append, secret)
        alerts.run_once()
        return alerts

    def run(self, broken=True, task="backup", count=1):
        self.broken = broken
        self.clock.advance(1)
        for _ in range(count):
            self.app.enqueue(task)
        return run_jobs(self.app)

    def news(self):
        news, self.told[:] = [(alert.status, alert.kind, alert.task) for alert in self.told], []
        return news


@pytest.fixture
def fleet_on(clock):
    fleets, earlier = [], set(threading.enumerate())
    yield lambda url, clock=clock: fleets.append(Fleet(url, clock)) or fleets[-1]
    apps = [app for fleet in fleets for app in fleet.apps]
    for app in apps:
        Alerts(app).stop()
    # A delivery that outlasts `stop` would open the database again.
    wait_until(lambda: not any(t.name.startswith("tickwatch-alert") for t in set(threading.enumerate()) - earlier))
    for app in apps:
        app.close()


@pytest.fixture
def fleet(fleet_on, sqlite_url):
    return fleet_on(sqlite_url)


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver


@pytest.fixture
def hurried(monkeypatch):
    """Make the background loops, which go by the real clock, a hundred times quicker."""
    from tickwatch_health.alerts import deliverer, health_poller, outage, service

    for module in (deliverer, outage, service, health_poller):
        monkeypatch.setattr(module, "POLL", 0.05)
    monkeypatch.setattr(health_poller, "SETTLE", 0.1)
    monkeypatch.setattr(health_poller, "PING_EVERY", 0.05)
