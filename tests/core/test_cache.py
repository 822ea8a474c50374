import secrets
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

from tests.support.servers import Redis
from tests.support.waiting import wait_until
from tickwatch import ConfigurationError, Scheduler, StorageError
from tickwatch.tasks.stats import compute_stats
from tickwatch.testing import run_jobs

TASKS = """
    @app.task(cron="@hourly")
    def report(): ...
"""


def in_another_process(module, code, redis_url):
    script = f"from {module.__name__} import *; app.configure(redis_url={redis_url!r}); {code}"
    done = subprocess.run([sys.executable, "-c", script], cwd=module.HERE, capture_output=True, text=True, check=True)
    return done.stdout.strip()


@pytest.fixture(params=["memory", "redis"])
def redis_url(request):
    return request.getfixturevalue("redis_server").url if request.param == "redis" else None


def test_each_tier_counts_its_hits_and_misses(define, redis_url):
    app = define(TASKS).app
    app.configure(redis_url=redis_url)
    for _ in range(3):
        app.tasks.list()
        app.tasks.stats("report")
    assert (app.cache.hits, app.cache.misses) == (
        {"list": 2, "task": 2, "stats": 2},
        {"list": 1, "task": 1, "stats": 1},
    )


def test_a_change_shows_at_once_here_and_soon_in_another_process(define, redis_url):
    module = define(TASKS)
    app = module.app
    app.configure(redis_url=redis_url)
    assert app.preload_cache() == 1
    app.tasks.disable("report")
    assert (app.tasks.get("report").enabled, app.tasks.list(enabled=True)) == (False, [])
    in_another_process(module, "app.tasks.enable('report')", redis_url)
    wait_until(lambda: app.tasks.get("report").enabled and app.tasks.list(enabled=True), timeout=5)


def test_statistics_are_shared_through_redis_and_say_when_they_were_computed(define, redis_server):
    module = define(TASKS)
    module.app.configure(redis_url=redis_server.url)
    computed_at = module.app.tasks.stats("report").computed_at
    assert in_another_process(module, "print(app.tasks.stats('report').computed_at)", redis_server.url) == str(
        computed_at
    )
    module.report.enqueue()
    run_jobs(module.app)
    assert module.app.tasks.stats("report").total_executions == 1


def test_concurrent_misses_compute_once(define):
    app = define(TASKS).app
    row, computed, together = app.tasks.row("report"), [], threading.Barrier(8)

    def compute(names):
        computed.append(names)
        return compute_stats(app.repository, names)

    def read(_):
        together.wait()
        return app.cache.stats([row], compute)[0]

    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(read, range(8)))) == 1
    assert computed == [["report"]]


def test_clearing_deletes_only_this_apps_keys(sqlite_url, redis_server):
    client, foreign = redis.Redis.from_url(redis_server.url), secrets.token_hex()
    client.set(foreign, "kept")
    apps = [Scheduler(sqlite_url, name=name, redis_url=redis_server.url) for name in ("one", "other")]
    added = []
    for app in apps:
        before = set(client.keys())
        app.task(name="report")(lambda: None)
        app.preload_cache()
        added.append(set(client.keys()) - before)
    assert any(key.endswith(b":scheduler:manager:task:1") and 0 < client.ttl(key) <= 300 for key in added[0])
    apps[0].clear_cache()
    assert (client.exists(*added[0]), client.exists(*added[1]), client.getdel(foreign)) == (0, 3, b"kept")
    for each in (*apps, client):
        each.close()


@pytest.mark.parametrize(("fault", "cure"), [("stop", "start"), ("freeze", "thaw")])
def test_reads_stay_right_while_redis_is_away_and_after_it_returns(define, fault, cure, monkeypatch):
    monkeypatch.setattr("tickwatch.cache.backends.REDIS_REST", 0.2)
    app = define(TASKS).app
    with Redis() as server:
        app.configure(redis_url=server.url)
        app.preload_cache()
        getattr(server, fault)()
        app.tasks.disable("report")
        assert (app.tasks.get("report").enabled, app.cache.reachable()) == (False, False)
        with pytest.raises(StorageError, match="Redis does not answer"):
            app.clear_cache()
        getattr(server, cure)()
        wait_until(app.cache.reachable)
        assert not app.tasks.get("report").enabled


def test_a_bad_redis_url_is_named_without_repeating_it(app):
    app.configure(redis_url="hunter2@nowhere")
    with pytest.raises(ConfigurationError, match="Redis URL") as caught:
        app.cache.reachable()
    assert "hunter2" not in str(caught.value)
