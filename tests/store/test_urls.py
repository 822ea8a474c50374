import ssl
import subprocess
import sys
from contextlib import closing

import pytest
from sqlalchemy import create_engine, text
from sqlalchemy.ext.asyncio import create_async_engine

from tests.support.schemas import execute
from tickwatch import ConfigurationError, Scheduler, StorageError, Worker
from tickwatch.runtime.database_urls import database_url
from tickwatch.runtime.engine_urls import checked_url, url_text
from tickwatch.runtime.redaction import redact
from tickwatch.runtime.redis_urls import redis_url


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("postgres://u:p?w@h/d?ssl=true", "postgresql://u:p?w@h/d?sslmode=require"),
        ("postgresql+asyncpg://h/d?ssl=verify-full", "postgresql://h/d?sslmode=verify-full"),
        ("postgres://u@s:p@h/d?pgbouncer=true&connection_limit=1&schema=public", "postgresql://u@s:p@h/d"),
        ("postgres://a:1,[::1]/d", "postgresql:///d?host=a%2C%3A%3A1&port=1%2C5432&target_session_attrs=read-write"),
        ("postgres://%2Frun/d", "postgresql:///d?host=%2Frun&port=5432"),
        ("mysql://h/d?ssl-mode=REQUIRED", "mysql://h/d?sslmode=require"),
        ('mysql://h/d?ssl={"rejectUnauthorized":true}', "mysql://h/d?sslmode=verify-full"),
        ("mariadb://h/d?ssl_ca=ca.pem&charset=utf8", "mysql://h/d?ssl_ca=ca.pem&sslmode=verify-full"),
        ("sqlite:///file:/data/t.db?mode=rwc&uri=true", "sqlite:////data/t.db"),
    ],
)
def test_a_providers_url_is_translated_once(given, expected):
    assert database_url(given) == database_url(expected) == expected


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("redis://:pw@h:1/0?ssl=true", "rediss://:pw@h:1/0"),
        ("valkey://h?ssl=False&decode_responses=True", "redis://h"),
        ("valkeys://h?ssl_cert_reqs=CERT_NONE", "rediss://h?ssl_cert_reqs=none"),
        ("unix:///run/redis.sock?db=1", "unix:///run/redis.sock?db=1"),
    ],
)
def test_a_providers_redis_url_is_translated(given, expected):
    assert redis_url(given) == expected


@pytest.mark.parametrize(
    ("setting", "url", "fix"),
    [
        ("database", "postgres://me:hun@ter2?x@h/d", "%40"),
        ("database", "postgres://me:hun@ter2/x?ter2=1@h/d", "%40"),
        ("database", "mysql://me:hun?@ter2@h/d", "%40"),
        ("database", "postgres://h:5432/d?password=hun@ter2", "%40"),
        ("database", "postgres://me:hunter2@h/d?sslmod=require", "Did you mean 'sslmode'"),
        ("database", "mysql://me:hunter2@h/d?ssl-mode=maybe", "must be one of disable"),
        ("database", "mysql://me:hunter2@a,b/d", "one host"),
        ("database", "sqlite:///file:t.db?mode=ro&uri=true", "remove mode="),
        ("database", "sqlite:///file::memory:?uri=true", "needs a file"),
        ("redis_url", "redis://:hun?ter2@h", "%3F"),
        ("redis_url", "redis://:12?ter2=1@h", "%3F"),
        ("redis_url", "redis://:hunter2@h?colour=red", "'colour'. Remove it"),
    ],
)
def test_a_url_that_cannot_work_is_refused_when_the_app_is_made(setting, url, fix):
    with pytest.raises(ConfigurationError, match=fix) as caught:
        Scheduler(**{setting: url})
    assert "ter2" not in str(caught.value) + redact(url)


def test_checking_urls_imports_no_driver():
    script = (
        "import sys, tickwatch; tickwatch.Scheduler('postgres://h/d?ssl=true', redis_url='valkey://h');"
        "print({'sqlalchemy', 'psycopg', 'redis'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_a_schema_in_the_url_holds_the_tables(postgres_url):
    execute(postgres_url, 'CREATE SCHEMA "My jobs"')
    with closing(Scheduler(f"{postgres_url}?schema=My%20jobs&pgbouncer=true&ssl=false")) as app:
        app.enqueue("work")
    assert execute(postgres_url, 'SELECT task FROM "My jobs".tickwatch_jobs') == [("work",)]


def test_a_demand_for_tls_is_never_met_in_plain_text(postgres_url, mariadb_url):
    engine = create_async_engine(postgres_url.replace(":", "+asyncpg:", 1), connect_args={"ssl": "require"})
    for database in (f"{postgres_url}?ssl=true", f"{mariadb_url}?ssl-mode=REQUIRED", engine):
        with closing(Scheduler(database)) as app, pytest.raises(StorageError, match="SSL"):
            app.enqueue("work")


def test_a_sqlite_uri_names_its_file(tmp_path):
    url = f"sqlite:///file:{tmp_path}/own.db?mode=rwc&uri=true"
    engine = create_engine(url)
    with closing(Scheduler(url)) as app:
        with engine.begin() as connection:
            app.enqueue("work", connection=connection)
        assert (app.repository.location, len(app.jobs.list())) == (str(tmp_path / "own.db"), 1)
    engine.dispose()


@pytest.mark.parametrize(
    ("make", "driver", "arguments"),
    [
        (create_async_engine, "asyncpg", {"server_settings": {"search_path": "own"}, "statement_cache_size": 0}),
        (create_async_engine, "psycopg", {"options": "-c search_path=own"}),
        (create_engine, "psycopg", {"options": "-c search_path=own", "prepare_threshold": None}),
    ],
)
def test_an_engines_connect_args_hold_here_and_in_the_url_for_children(postgres_url, make, driver, arguments):
    execute(postgres_url, "CREATE SCHEMA own")
    engine = make(postgres_url.replace(":", f"+{driver}:", 1), connect_args=arguments)
    for database in (engine, url_text(engine)):
        with closing(Scheduler(database)) as app:
            app.enqueue("work")
            assert app.repository.db.read(lambda tx: tx(text("SELECT current_schema()")).scalar()) == "own"
    assert execute(postgres_url, "SELECT count(*) FROM own.tickwatch_jobs") == [(2,)]
    getattr(engine, "sync_engine", engine).dispose()


def test_an_engine_that_cannot_be_copied_is_refused():
    url = "postgresql+asyncpg://h/d"
    verified = checked_url(create_async_engine(url, connect_args={"ssl": True}))
    assert verified == "postgresql://h/d?sslrootcert=system&sslmode=verify-full"
    for options, message in (
        ({"connect_args": {"ssl": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)}}, "SSLContext"),
        ({"connect_args": {"direct_tls": True}}, "direct_tls"),
        ({"async_creator": lambda: None}, "code of its own"),
    ):
        with pytest.raises(ConfigurationError, match=message):
            Scheduler(create_async_engine(url, **options))


def test_a_child_that_lacks_the_engine_enqueues_with_its_connect_args(define, postgres_url):
    execute(postgres_url, "CREATE SCHEMA own")
    m = define("@app.task\ndef first(): app.enqueue('second')")
    settings = {"server_settings": {"search_path": "own"}}
    m.app.configure(database=create_async_engine(postgres_url.replace(":", "+asyncpg:", 1), connect_args=settings))
    with Worker(m.app, concurrency=1):
        assert m.app.jobs.wait(m.first.enqueue().id, 30).state == "completed"
    assert execute(postgres_url, "SELECT task FROM own.tickwatch_jobs") == [("second",)]
