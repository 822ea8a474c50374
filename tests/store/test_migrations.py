import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.commands import Terminal
from tests.support.nodes import run_cli
from tests.support.schemas import engine_for, execute, restore, structure
from tests.support.servers import PgBouncer
from tickwatch import Scheduler
from tickwatch.errors import SchemaError
from tickwatch.store import SqlRepository
from tickwatch.store.migrations import upgrade
from tickwatch.store.migrations.versions import MIGRATIONS
from tickwatch.store.schema import VERSION

PRIORITIES = "SELECT job_id, token, priority FROM tickwatch_history ORDER BY job_id, token"


@pytest.fixture
def old_url(database_url):
    return restore(database_url)


def run(folder, *args):
    done = run_cli(folder, *args, command=(sys.executable, str(Path(__file__).with_name("migrating.py"))))
    assert done.returncode == 0, done.stderr
    return done.stdout


def fresh_structure(url):
    with closing(SqlRepository(url, table_prefix="fresh_")) as repository:
        repository.migrate()
    return structure(url, "fresh_")


def counted_once(rows):
    return [(job, token, priority + 1) for job, token, priority in rows]


def test_every_version_after_the_first_has_steps():
    assert [version for version, steps in MIGRATIONS.items() if steps] == list(range(2, VERSION + 1))


def test_the_command_says_what_it_did(tmp_path, sqlite_url):
    terminal, state = Terminal(tmp_path), f"is at schema version {VERSION}."
    migrate = ("migrate", "--database-url", restore(sqlite_url))
    assert f"{state} Upgraded it from version 1." in terminal.out(*migrate)
    assert f"{state} There was nothing to do." in terminal.out(*migrate)
    assert f"{state} Created its tables." in terminal.out("migrate", "--database-url", "sqlite:///new.db")


def test_alembic_is_not_imported_unless_a_migration_runs(tmp_path, sqlite_url):
    program = (
        f"import sys, tickwatch; tickwatch.Scheduler({sqlite_url!r}).enqueue('a'); print('alembic' in sys.modules)"
    )
    assert run_cli(tmp_path, "-c", program, command=[sys.executable]).stdout == "False\n"


def test_a_migration_that_is_killed_after_any_statement_goes_on_and_repeats_nothing(tmp_path, old_url):
    execute(old_url, "DROP TABLE tickwatch_notes")
    before = execute(old_url, PRIORITIES)
    run(tmp_path, "killed", old_url)
    assert len((tmp_path / "deaths").read_text().splitlines()) > 3 * len(MIGRATIONS[VERSION])
    assert execute(old_url, "SELECT version, progress FROM tickwatch_version") == [(VERSION, None)]
    assert execute(old_url, PRIORITIES) == counted_once(before)
    assert structure(old_url) == fresh_structure(old_url)


def assert_runs_once(folder, url):
    before = execute(url, PRIORITIES)
    assert run(folder, "together", url, 1.5) == "slow step\n"
    assert execute(url, PRIORITIES) == counted_once(before)
    assert execute(url, "SELECT count(*) FROM tickwatch_jobs WHERE task = 'hello'") == [(8,)]


def test_a_slow_migration_runs_once_while_processes_that_start_together_wait(tmp_path, old_url):
    assert_runs_once(tmp_path, old_url)


def test_a_slow_migration_runs_once_through_pgbouncer(tmp_path, postgres, postgres_url):
    with PgBouncer(postgres) as bouncer:
        assert_runs_once(tmp_path, bouncer.url(restore(postgres_url)))


def test_a_rollback_by_the_caller_does_not_undo_the_migration(old_url):
    with closing(Scheduler(old_url)) as app, engine_for(old_url) as engine:
        with engine.connect() as connection:
            app.enqueue("hello", connection=connection)
            connection.rollback()
        assert (app.repository.stored_version(), app.jobs.list(task="hello")) == (VERSION, [])


def test_a_callers_transaction_that_is_in_the_way_gets_an_error_and_stays_usable(old_url, monkeypatch):
    monkeypatch.setattr(upgrade, "PATIENCE", 0.0)
    with closing(Scheduler(old_url)) as app, engine_for(old_url) as engine:
        with engine.begin() as connection:
            connection.exec_driver_sql("UPDATE tickwatch_jobs SET priority = 7")
            with pytest.raises(SchemaError, match=r"from schema version 1.*transaction.*tickwatch migrate"):
                app.enqueue("hello", connection=connection)
        assert execute(old_url, "SELECT version FROM tickwatch_version") == [(1,)]
        assert app.repository.migrate() == VERSION
        assert {job.priority for job in app.jobs.list(state="pending")} == {7}


@pytest.mark.parametrize("kind", ["postgres", "mariadb"])
def test_a_step_that_waits_for_a_table_lets_others_through_and_runs_when_it_can(request, kind, caplog):
    url = restore(request.getfixturevalue(f"{kind}_url"))
    caplog.set_level("INFO", "tickwatch")
    with closing(SqlRepository(url)) as repository, engine_for(url) as engine:
        migration = threading.Thread(target=repository.migrate)
        with engine.begin() as holder:
            holder.exec_driver_sql("SELECT count(*) FROM tickwatch_jobs")
            migration.start()
            # Each of these would wait for ever behind a step that did not give up.
            while caplog.text.count("Upgrading the tables") < 2:
                assert migration.is_alive()
                execute(url, "UPDATE tickwatch_jobs SET priority = priority + 1")
                time.sleep(0.1)
        migration.join()
        assert repository.stored_version() == VERSION


def test_a_callers_engine_is_migrated_and_keeps_its_settings(mariadb_url):
    with engine_for(restore(mariadb_url), pool_size=1, max_overflow=0) as engine:
        assert SqlRepository(engine).migrate() == VERSION
        with engine.connect() as connection:
            assert connection.exec_driver_sql("SELECT @@lock_wait_timeout = @@global.lock_wait_timeout").scalar()


def test_tables_that_an_older_release_left_half_made_are_not_taken_for_current(mariadb_url):
    execute(restore(mariadb_url), "DELETE FROM tickwatch_version")
    with closing(SqlRepository(mariadb_url)) as repository, pytest.raises(SchemaError, match="gives no version"):
        repository.migrate()
