"""PostgreSQL's dead rows, which every claim would step over until autovacuum came."""

from contextlib import closing

import pytest

from tests.support.schemas import execute
from tests.support.servers import PgBouncer
from tests.support.waiting import wait_until
from tickwatch import Scheduler, Worker
from tickwatch.store.dialects import postgres_queue
from tickwatch.worker.services import tidier

COUNTS = "SELECT n_dead_tup, vacuum_count FROM pg_stat_user_tables WHERE relname = 'tickwatch_jobs'"


@pytest.fixture(autouse=True)
def sooner(monkeypatch):
    monkeypatch.setattr(postgres_queue, "LEAST_DEAD", 100)
    monkeypatch.setattr(tidier, "EVERY", 0.05)


def kill_rows(app, url, live, dead):
    app.enqueue("undefined")
    columns = "token, phase, lane, app, task, handler, queue, priority, run_at, enqueued_at, exclusive, attempts, args"
    copies = f"SELECT {columns} FROM tickwatch_jobs, generate_series(2, {live + dead})"
    execute(
        url,
        "ALTER TABLE tickwatch_jobs SET (autovacuum_enabled = false)",
        f"INSERT INTO tickwatch_jobs ({columns}) {copies}",
        f"DELETE FROM tickwatch_jobs WHERE id > {live}",
    )
    wait_until(lambda: execute(url, COUNTS) == [(dead, 0)])


def test_a_worker_vacuums_the_jobs_table_once_it_is_mostly_dead_rows(define, postgres_url):
    m = define("", postgres_url)
    kill_rows(m.app, postgres_url, live=10, dead=500)
    with Worker(m.app):
        wait_until(lambda: execute(postgres_url, COUNTS)[0][0] == 0)
    assert len(m.app.jobs.list()) == 10


@pytest.mark.parametrize(("live", "dead", "vacuums"), [(10, 90, 0), (1_000, 400, 0), (10, 500, 1)])
def test_a_vacuum_is_made_only_when_it_pays_and_works_through_a_pooler(postgres, postgres_url, live, dead, vacuums):
    with PgBouncer(postgres) as pooler, closing(Scheduler(pooler.url(postgres_url))) as app:
        kill_rows(app, postgres_url, live, dead)
        app.repository.tidy()
        assert execute(postgres_url, COUNTS)[0][1] == vacuums
