"""Restore the databases that releases wrote, and describe tables in the words of the database's own catalogue."""

import re
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import sqlalchemy

RELEASED = Path(__file__).parents[1] / "store" / "released"
_KINDS = {"sqlite": "sqlite", "postgresql": "postgres", "mysql": "mariadb"}

_POSTGRES_CATALOGUE = """
WITH own AS (SELECT * FROM pg_class WHERE relnamespace = 'public'::regnamespace)
SELECT relname, concat_ws(' ', relkind, relpersistence, relreplident, reloptions, pg_get_indexdef(oid)) FROM own
UNION ALL
SELECT relname, concat_ws(' ', attname, format_type(atttypid, atttypmod), attnotnull, pg_get_expr(adbin, adrelid),
                          attcollation::regcollation, attcompression, attstorage, attidentity, attgenerated)
FROM own JOIN pg_attribute ON attrelid = own.oid LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
WHERE relkind = 'r' AND attnum > 0 AND NOT attisdropped
UNION ALL
SELECT relname, pg_get_constraintdef(c.oid) FROM own JOIN pg_constraint c ON conrelid = own.oid
"""


@contextmanager
def engine_for(url, **options):
    engine = sqlalchemy.create_engine(url.replace("mysql:", "mysql+pymysql:"), **options)
    try:
        yield engine
    finally:
        engine.dispose()


def execute(url, *statements):
    """Commit each statement, and return the rows of the last."""
    with engine_for(url, isolation_level="AUTOCOMMIT") as engine, engine.connect() as connection:
        for statement in statements:
            result = connection.exec_driver_sql(statement)
        return result.all() if result.returns_rows else []


def restore(url, version=1):
    kind = _KINDS[url.partition(":")[0]]
    dump = (RELEASED / f"{kind}-{version}.sql").read_text()
    if kind == "sqlite":
        with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as connection:
            connection.executescript(f"PRAGMA journal_mode=WAL; {dump}")
        return url
    with (
        engine_for(url, isolation_level="AUTOCOMMIT") as engine,
        engine.connect() as connection,
        connection.connection.cursor() as cursor,
    ):
        for statement in filter(str.strip, dump.split(";\n")):
            cursor.execute(statement)
    return url


def structure(url, prefix="tickwatch_"):
    """Return a set of facts about the tables with this prefix. Only the order of columns is left out."""
    describe = {"sqlite": _sqlite, "postgresql": _postgres, "mysql": _mysql}[url.partition(":")[0]]
    with engine_for(url) as engine, engine.connect() as connection:
        facts = [(name, fact) for name, fact in describe(connection.exec_driver_sql) if name.startswith(prefix)]
    return {" ".join(f"{name}: {fact}".replace(prefix, "").split()) for name, fact in facts}


def _postgres(run):
    return run(_POSTGRES_CATALOGUE).all()


def _mysql(run):
    for name in run("SHOW TABLES").scalars().all():
        for line in run(f"SHOW CREATE TABLE {name}").one()[1].splitlines():
            yield name, re.sub(r",$| AUTO_INCREMENT=\d+", "", line)


def _sqlite(run):
    for kind, name, sql in run("SELECT type, name, replace(sql, '\"', '') FROM sqlite_master WHERE sql NOT NULL"):
        if kind == "table":
            body, _, options = sql.partition("(")[2].rpartition(")")
            yield from ((name, part) for part in [options, *re.split(r",(?![^()]*\))", body)])
        else:
            yield name, sql
