"""Spell out how an SQLAlchemy engine connects, as a URL that another driver or another process can use."""

import inspect
from collections.abc import Mapping
from typing import Any

from tickwatch.errors import ConfigurationError
from tickwatch.runtime.database_urls import backend_of, database_url
from tickwatch.runtime.url_options import TLS_OBJECT, Options, server_setting

# The store uses an engine with one of these drivers as it is.
_OWN_DRIVERS = ("postgresql+psycopg", "mysql+pymysql")
# What SQLAlchemy passes to a driver for its own use.
_INTERNAL = ("context", "client_flag")
_OWN_WAY = "Give Tickwatch a URL, or a blocking engine with the psycopg or pymysql driver."


def is_shared(database: Any) -> bool:
    """Say whether the store takes its connections from this engine."""
    dialect = getattr(database, "dialect", None)
    return dialect is not None and not dialect.is_async and f"{dialect.name}+{dialect.driver}" in _OWN_DRIVERS


def checked_url(database: Any) -> str:
    """Return the URL that the store opens for text, a URL object or an engine, or raise if it cannot be used."""
    url = getattr(database, "url", database)
    if not isinstance(url, str) and not hasattr(url, "render_as_string"):
        kind = type(database).__name__
        raise ConfigurationError(f"The database must be a URL or an SQLAlchemy engine, not a {kind}.")
    return str(url_text(url)) if is_shared(database) else database_url(str(url_text(database)))


def url_text(database: Any) -> str | None:
    """Spell out an app's database, whether it was given as text, a URL object or an engine."""
    url = getattr(database, "url", database)
    if isinstance(url, str | None):
        return url
    if hasattr(database, "pool") and backend_of(f"{url.drivername}://") != "sqlite":
        url = url.update_query_dict(_connect_args(getattr(database, "sync_engine", database)))
    return str(url.render_as_string(hide_password=False))


def _connect_args(engine: Any) -> Options:
    # SQLAlchemy keeps them only in the function with which its pool connects.
    creator = engine.pool._creator
    given = inspect.getclosurevars(creator).nonlocals.get("cparams") if inspect.isfunction(creator) else None
    if given is None or list(engine.dialect.dispatch.do_connect):
        if not is_shared(engine):
            raise ConfigurationError(
                f"This engine connects through code of its own, which cannot be copied. {_OWN_WAY}"
            )
        given = given or {}
    from_url = engine.dialect.create_connect_args(engine.url)[1]
    options: Options = {}
    for name, value in given.items():
        if value is not None and name not in _INTERNAL and from_url.get(name) != value:
            options |= as_options(engine.dialect.driver, name, value)
    return options


def as_options(driver: str, name: str, value: Any) -> Options:
    """Translate one argument. One that has no form as text is left for `database_url` to refuse."""
    if name == "server_settings":
        return {"options": " ".join(server_setting(*pair) for pair in value.items())}
    if name == "ssl" and isinstance(value, Mapping):
        return {f"ssl_{key}": str(each) for key, each in value.items() if each is not None}
    if name == "ssl" and value is True and driver == "asyncpg":
        return {"sslmode": "verify-full", "sslrootcert": "system"}
    if name == "ssl" and not isinstance(value, str | bool):
        return {"ssl": TLS_OBJECT}
    if name in ("timeout", "connect_timeout"):
        return {"connect_timeout": str(max(1, round(float(value))))}
    names = {"db": "database", "passwd": "password"} | ({"database": "dbname"} if "pg" in driver else {})
    return {names.get(name, name): str(value)}
