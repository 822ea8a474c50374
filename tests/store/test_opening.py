import gc

import pytest
import sqlalchemy

from tests.support.servers import free_port
from tickwatch import ConfigurationError, Scheduler, StorageError
from tickwatch.store import SqlRepository


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("tickwatch.db", "should look like sqlite:///"),
        ("postgress://me:hunter2@127.0.0.1/db", "Did you mean 'postgres'"),
        ("postgresql://me:hunter2@127.0.0.1:port/db", "cannot be read"),
        ("postgresql://me:hun@ter2@127.0.0.1/db", "%40"),
        ("sqlite://", "needs a file"),
        ("sqlite:////no/such/folder/t.db", "Cannot create /no/such/folder/t.db"),
        ("postgres://me:hunter2@127.0.0.1:{port}/db?sslpassword=hunter2", "refused"),
        ("mariadb://me:hunter2@127.0.0.1:{port}/db", "refused"),
        (42, "URL or an SQLAlchemy engine"),
    ],
)
def test_a_database_that_cannot_be_used_is_explained_without_its_password(url, message):
    with pytest.raises((ConfigurationError, StorageError), match=message) as caught:
        Scheduler(url.format(port=free_port()) if isinstance(url, str) else url).enqueue("work")
    assert "ter2" not in str(caught.value)


def test_a_file_that_is_not_a_database_is_left_as_it_is(tmp_path):
    (path := tmp_path / "notes.txt").write_text("shopping list\n" * 20)
    app = Scheduler(f"sqlite:///{path}")
    with pytest.raises(StorageError, match="not a database"):
        app.enqueue("work")
    app.close()
    assert path.read_text() == "shopping list\n" * 20


def test_prefixes_keep_tables_apart_and_a_newer_schema_is_refused(database_url):
    one, other, later = (SqlRepository(database_url, table_prefix=prefix) for prefix in ("one_", "other_", "one_"))
    Scheduler(repository=one).enqueue("work")
    assert Scheduler(repository=other).jobs.list() == []
    assert {name.split("_")[0] for name in sqlalchemy.inspect(one.db.engine).get_table_names()} == {"one", "other"}
    one.db.write(lambda tx: tx(sqlalchemy.text("UPDATE one_version SET version = 99")))
    with pytest.raises(StorageError, match=r"version 99.*Upgrade Tickwatch"):
        later.migrate()
    for repository in (one, other, later):
        repository.close()


def test_a_prefix_cannot_carry_sql(sqlite_url):
    with pytest.raises(ConfigurationError, match="table_prefix"):
        SqlRepository(sqlite_url, table_prefix="a; DROP TABLE b")


def test_commits_are_durable(sqlite_url, postgres_url):
    for url, statement, expected in (
        (sqlite_url, "PRAGMA synchronous", 2),
        (postgres_url, "SHOW synchronous_commit", "on"),
    ):
        repository = SqlRepository(url)
        assert repository.db.write(lambda tx, text=statement: tx(sqlalchemy.text(text)).scalar()) == expected
        repository.close()


def test_an_app_that_is_dropped_closes_its_connections(postgres_url):
    app = Scheduler(postgres_url)
    app.enqueue("work")
    connection = app.repository.db.read(lambda tx: tx.connection.connection.driver_connection)
    del app
    gc.collect()
    assert connection.closed
