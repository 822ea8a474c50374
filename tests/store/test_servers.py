"""Servers as people run them: switched over, locked, pooled, and with row-level security."""

from contextlib import closing

import pytest
from sqlalchemy.orm import Session

from tests.support.proxy import Proxy
from tests.support.schemas import engine_for, execute
from tests.support.servers import MariaDB, PgBouncer, Postgres, Redis
from tests.support.waiting import wait_until
from tickwatch import Scheduler, StorageError
from tickwatch.testing import EventRecorder


def test_after_a_mysql_switchover_jobs_go_to_the_new_writer(mariadb, mariadb_url):
    name = mariadb_url.rpartition("/")[2]
    with MariaDB() as old, Proxy(old.port) as name_of_writer:
        old.execute(f"CREATE DATABASE {name}")
        # The root user writes even to a read-only server.
        for server in (old, mariadb):
            server.execute(f"CREATE USER {name}@localhost, {name}@'127.0.0.1'")
            server.execute(f"GRANT ALL ON {name}.* TO {name}@localhost, {name}@'127.0.0.1'")
        url = name_of_writer.url(old.url(name)).replace("root@", f"{name}@")
        with closing(Scheduler(url)) as app, closing(Scheduler(mariadb_url)) as new:
            new.repository.migrate()
            app.enqueue("before")
            old.execute("SET GLOBAL read_only = ON")
            with pytest.raises(StorageError, match="read-only"):
                app.enqueue("during")
            name_of_writer.target_port = mariadb.port
            app.enqueue("after")
            assert [job.task for job in new.jobs.list()] == ["after"]


def test_a_demoted_postgres_is_left_for_the_writer_in_the_list_of_hosts(postgres, postgres_url):
    name = postgres_url.rpartition("/")[2]
    with Postgres() as old:
        old.execute(f"CREATE DATABASE {name}")
        url = old.url(name).replace(f":{old.port}", f":{old.port},127.0.0.1:{postgres.port}")
        with closing(Scheduler(url)) as app, closing(Scheduler(postgres_url)) as new:
            new.repository.migrate()
            app.enqueue("before")
            old.execute("ALTER SYSTEM SET default_transaction_read_only = on")
            old.execute("SELECT pg_reload_conf()")
            wait_until(lambda: old.execute("SHOW transaction_read_only") == [("on",)])
            app.enqueue("after")
            assert [job.task for job in new.jobs.list()] == ["after"]


def test_giving_up_on_a_locked_table_leaves_no_backend_behind(postgres_url, monkeypatch):
    monkeypatch.setattr("tickwatch.store.dialects.postgres.NETWORK_TIMEOUT", 1)
    waiting = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    with closing(Scheduler(postgres_url)) as app, engine_for(postgres_url) as engine:
        app.enqueue("work")
        with engine.begin() as connection:
            connection.exec_driver_sql("LOCK TABLE tickwatch_jobs")
            with pytest.raises(StorageError, match="did not answer"):
                app.enqueue("work")
            wait_until(lambda: execute(postgres_url, waiting) == [(0,)], timeout=5)
        assert len(app.jobs.list()) == 1


def test_a_large_batch_is_stored_under_row_level_security(postgres_url):
    role = postgres_url.rpartition("/")[2]
    execute(postgres_url, f"CREATE ROLE {role} LOGIN", f"GRANT ALL ON SCHEMA public TO {role}")
    with closing(Scheduler(postgres_url.replace("postgres@", f"{role}@"))) as app:
        app.repository.migrate()
        execute(
            postgres_url,
            "ALTER TABLE tickwatch_jobs ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
            "CREATE POLICY ours ON tickwatch_jobs USING (app = 'default')",
        )
        jobs = app.task(name="work")(lambda n: n).enqueue_many({"n": n} for n in range(1500))
        assert [app.jobs.get(jobs[n].id).args for n in (0, 700, 1499)] == [{"n": 0}, {"n": 700}, {"n": 1499}]


class TwoPhasePostgres(Postgres):
    def _command(self):
        return [*super()._command(), "--max_prepared_transactions=2"]


def test_a_two_phase_session_enqueues(mariadb_url):
    with TwoPhasePostgres() as postgres:
        for url in (postgres.url(), mariadb_url):
            with closing(Scheduler(url)) as app, engine_for(url) as engine, EventRecorder(app) as recorder:
                for key, end in (("dropped", Session.rollback), ("kept", Session.commit)):
                    with Session(engine, twophase=True) as session:
                        job = app.enqueue("work", key=key, connection=session)
                        end(session)
                assert [job.key for job in app.jobs.list()] == ["kept"]
                announced = wait_until(lambda: recorder.named("task.dispatched"))
                assert [each.job_id for each in announced] == [job.id]


def test_behind_pgbouncer_no_backend_is_left_listening(postgres, postgres_url):
    with PgBouncer(postgres) as pooler, closing(Scheduler(url := pooler.url(postgres_url))) as app:
        watcher = app.repository.watch()
        assert watcher.wait(5) == [None]
        assert execute(url, "SELECT pg_listening_channels()") == []
        watcher.close()


def test_a_wrong_redis_password_is_named(sqlite_url):
    with Redis() as redis:
        redis._send(b"CONFIG SET requirepass se@cret")
        for login, works in ((":se@cret@", True), (":wrong@", False), ("", False)):
            with closing(Scheduler(sqlite_url, redis_url=redis.url.replace("redis://", f"valkey://{login}"))) as app:
                assert app.cache.reachable() == works
                if not works:
                    with pytest.raises(StorageError, match="refused the user name or password"):
                        app.clear_cache()
