import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from starlette.applications import Starlette
from starlette.testclient import TestClient

from tests.support.proxy import Proxy
from tests.support.servers import Redis, free_port
from tests.support.waiting import wait_until
from tickwatch import Scheduler, Worker
from tickwatch_health import SchedulerHealthCheck, Thresholds, single_flight
from tickwatch_health.routes import health_routes

TASKS = """
@app.task
def hold():
    mark("held")
    until("release")
"""
NEEDS_DATABASE = ["/health/scheduler", "/health/ready", "/metrics"]


def client_of(app, timeout=30):
    SchedulerHealthCheck(app, Thresholds(recovery=0, timeout=timeout))
    return TestClient(Starlette(routes=health_routes(app)))


def test_a_database_that_is_down_is_critical_and_its_address_stays_private():
    port = free_port()
    app = Scheduler(f"postgresql://user:hunter2@127.0.0.1:{port}/jobs")
    client = client_of(app)
    health, ready, metrics, live = answers = [client.get(path) for path in [*NEEDS_DATABASE, "/health/live"]]
    assert [each.status_code for each in (health, ready, metrics, live)] == [503, 503, 200, 200]
    assert health.json()["checks"]["repository"]["status"] == "critical"
    assert "\ntickwatch_database_up 0.0\n" in metrics.text
    assert "\ntickwatch_workers " not in metrics.text
    assert not [word for each in answers for word in ("hunter2", "127.0.0.1", "refused") if word in each.text]
    assert SchedulerHealthCheck(app).detailed_report()["summary"] is None


def test_a_hung_database_holds_up_no_probe_and_piles_up_no_threads(postgres, postgres_url):
    with Proxy(postgres.port) as proxy:
        app = Scheduler(proxy.url(postgres_url))
        with client_of(app) as client:
            assert client.get("/health/scheduler").json()["status"] == "healthy"
            SchedulerHealthCheck(app, Thresholds(recovery=0, timeout=0.3))
            before = set(threading.enumerate())
            proxy.drop()
            with ThreadPoolExecutor(12) as pool:
                answers = list(pool.map(client.get, NEEDS_DATABASE * 20))
            assert [each.status_code for each in answers] == [503, 503, 200] * 20
            assert "did not answer within 0.3 s" in answers[0].json()["reasons"][0]
            assert "\ntickwatch_database_up 0.0\n" in answers[-1].text
            stuck = [t for t in set(threading.enumerate()) - before if t.name.startswith("tickwatch-")]
            assert len(stuck) <= 4 * single_flight.MOST_THREADS
            proxy.resume()
            wait_until(lambda: all(client.get(path).status_code == 200 for path in NEEDS_DATABASE))
        for thread in threading.enumerate():
            if thread.name.startswith(("tickwatch-health", "tickwatch-metrics", "tickwatch-ready")):
                thread.join(20)
        app.close()


def test_a_call_that_never_returns_is_tried_again_only_a_few_times(monkeypatch):
    monkeypatch.setattr(single_flight, "TRY_AGAIN_AFTER", 0)
    release = threading.Event()
    hung = single_flight.SingleFlight("test", release.wait)
    assert len({hung.start() for _ in range(20)}) == single_flight.MOST_THREADS
    release.set()


def test_redis_being_down_is_only_a_warning(sqlite_url):
    with Redis() as redis:
        app = Scheduler(sqlite_url, redis_url=redis.url)
        client = client_of(app)
        wait_until(lambda: client.get("/health/scheduler").json()["status"] == "healthy")
        redis.stop()
        report = SchedulerHealthCheck(app).check(fresh=True)
        assert (report["status"], report["checks"]["cache"]["status"]) == ("warning", "warning")
        assert client.get("/health/scheduler").status_code == 200
        app.close()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("tickwatch.worker.supervisor.STALLED_AFTER", 1.0)


def stays_live(client, app):
    """Watch for a heartbeat period and more, which is longer than it takes a loop to count as stalled."""
    beats = set()

    def watched():
        beats.update(worker.seen_at for worker in app.repository.fleet.workers())
        return len(beats) >= 3

    wait_until(watched)
    # On a loaded machine a sound step may itself take a second, but only a wedged one stays stalled.
    return wait_until(lambda: client.get("/health/live").status_code == 200, timeout=10)


def test_liveness_fails_only_when_a_loop_is_wedged(define, tmp_path, monkeypatch, impatient):
    module, wedged, release = define(TASKS), threading.Event(), threading.Event()
    app, outlook = module.app, module.app.repository.claims.outlook

    def wedging_outlook():
        if wedged.is_set() and threading.current_thread().name == "tickwatch-claims":
            release.wait()
        return outlook()

    monkeypatch.setattr(app.repository.claims, "outlook", wedging_outlook)
    client = client_of(app)
    Worker(app, concurrency=1).start()
    assert stays_live(client, app)
    module.hold.enqueue_many([{}, {}])
    wait_until(lambda: module.marks("held"))
    assert stays_live(client, app)
    wedged.set()
    try:
        wait_until(lambda: client.get("/health/live").json()["stalled"] == ["claims"])
        assert client.get("/health/live").status_code == 503
        assert "the claims loop" in SchedulerHealthCheck(app).check(fresh=True)["checks"]["loops"]["reason"]
    finally:
        release.set()
        (tmp_path / "release").touch()
    wait_until(lambda: client.get("/health/live").status_code == 200)


def test_liveness_passes_while_cut_off_from_the_database(define, postgres, postgres_url, monkeypatch, impatient):
    # As in production, an outage is recognised before a loop counts as stalled.
    monkeypatch.setattr("tickwatch.worker.services.heartbeat.BEAT", 0.2)
    monkeypatch.setattr("tickwatch.worker.services.heartbeat.OUTAGE", 0.5)
    with Proxy(postgres.port) as proxy:
        app = define(TASKS, proxy.url(postgres_url)).app
        client = client_of(app, timeout=3)
        with Worker(app):
            proxy.drop()
            try:
                assert client.get("/health/ready").status_code == 503
                assert client.get("/health/live").status_code == 200
            finally:
                proxy.resume()
            wait_until(lambda: client.get("/health/ready").status_code == 200)
