"""The upgrade of a large database that version 1 wrote, while a producer of that version goes on enqueueing."""

import tempfile
import threading
import time
from contextlib import closing

from benchmarks.arena import timed
from benchmarks.report import Figure
from tests.support.schemas import engine_for, execute, restore
from tests.support.servers import MariaDB
from tickwatch.store import SqlRepository

EXECUTIONS, WAITING = 2_000_000, 100_000
_NOW = int(time.time() * 10**6)
_TASKS = [f"task-{number}" for number in range(10)]
_JOB = {"app": "'default'", "queue": "'scheduler'", "priority": "0", "exclusive": "false", "args": "'{}'"}


def migration_sqlite(_):
    with tempfile.TemporaryDirectory() as folder:
        yield from _upgrade("SQLite", f"sqlite:///{folder}/bench.db")


def migration_postgres(postgres):
    url = postgres.create_database()
    yield from _upgrade("PostgreSQL", url)
    postgres.drop_database(url)


def migration_mariadb(_):
    with MariaDB() as server:
        # The tests' server has a very small redo log, which would slow the filling and any backfill.
        server.execute("SET GLOBAL innodb_log_file_size = 1073741824")
        yield from _upgrade("MariaDB", server.create_database())


def _insert(url, table, count, **values):
    """Return version 1's statement to add this many rows. Values are SQL, in which `n` counts the rows."""
    quote = "`" if url.startswith("mysql") else '"'
    values = _JOB | values
    names = ", ".join(f"{quote}{name}{quote}" for name in values)
    thousand = "WITH RECURSIVE k(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM k WHERE i < 999)"
    parts = f"k AS a, k AS b, (SELECT i FROM k WHERE i * 1000000 < {count}) AS c WHERE a.i * 1000 < {count}"
    numbers = f"{thousand} SELECT c.i * 1000000 + a.i * 1000 + b.i AS n FROM {parts}" if count > 1 else "SELECT 0 AS n"
    sql = (
        f"INSERT INTO tickwatch_{table} ({names}) SELECT {', '.join(values.values())} FROM ({numbers}) AS s ORDER BY n"
    )
    # The servers' drivers take a lone % for a parameter.
    return sql if url.startswith("sqlite") else sql.replace("%", "%%")


def _jobs(url, count):
    names = {"task": "'plain'", "handler": "'plain'", "lane": "'default\x1fplain\x1fscheduler'"}
    times = {"run_at": f"{_NOW} + n", "enqueued_at": str(_NOW)}
    return _insert(url, "jobs", count, token="0", phase="1", attempts="0", **names, **times)


def _history(url):
    """One execution a second for 23 days, of ten tasks. One in fifty failed."""
    at = f"{_NOW} - ({EXECUTIONS} - n) * 1e6"
    task = f"CASE n % 10 {' '.join(f'WHEN {number} THEN {name!r}' for number, name in enumerate(_TASKS))} END"
    failed = "n % 50 = 0"
    return _insert(
        url,
        "history",
        EXECUTIONS,
        job_id=f"n - {EXECUTIONS}",
        status=f"CASE WHEN {failed} THEN 'failed' ELSE 'success' END",
        job_state=f"CASE WHEN {failed} THEN 'failed' ELSE 'completed' END",
        **dict.fromkeys(["token", "attempts", "duration"], "1"),
        **dict.fromkeys(["task", "handler"], task),
        **dict.fromkeys(["run_at", "enqueued_at", "started_at", "finished_at"], at),
    )


def _upgrade(name, url):
    execute(restore(url), _history(url), _jobs(url, WAITING))
    waits, done = [], threading.Event()

    def produce():
        patient = {"connect_args": {"timeout": 3600}} if url.startswith("sqlite") else {}
        with engine_for(url, isolation_level="AUTOCOMMIT", **patient) as engine, engine.connect() as connection:
            while not (waits and done.wait(0.01)):
                waits.append(timed(lambda: connection.exec_driver_sql(_jobs(url, 1))))

    producer = threading.Thread(target=produce)
    producer.start()
    try:
        with closing(SqlRepository(url)) as repository:
            seconds = timed(repository.migrate)
    finally:
        done.set()
        producer.join()
    assert execute(url, "SELECT count(*) FROM tickwatch_history")[0][0] >= EXECUTIONS
    yield Figure(f"Upgrade from schema version 1, with {EXECUTIONS:,} executions, {name}", seconds, "s")
    yield Figure(f"Slowest enqueue during that upgrade, {name}", 1000 * max(waits), "ms")
