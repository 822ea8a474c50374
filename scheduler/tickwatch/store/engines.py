"""From a URL or an existing engine to a dialect and an engine that is safe to fork."""

import os
import pkgutil
import time
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary, finalize

from sqlalchemy import Engine, event, make_url
from sqlalchemy.exc import DisconnectionError

from tickwatch.errors import MissingExtraError
from tickwatch.runtime.engine_urls import checked_url, is_shared
from tickwatch.store.dialects.base import Dialect
from tickwatch.store.dialects.queue import QueueDialect

# By name, so that only the one in use is imported.
DIALECTS = {"sqlite": "sqlite:SQLite", "postgresql": "postgres:Postgres", "mysql": "mysql:MySQL"}

# A connection that has rested this long is tested before use, since the server may have restarted meanwhile.
PING_AFTER = 1.5

_engines: WeakKeyDictionary[Engine, Dialect] = WeakKeyDictionary()


def open_engine(source: Any, prefix: str) -> tuple[QueueDialect, Engine, bool]:
    """Return the dialect, an engine that begins no transactions itself, and whether the engine is ours to close."""
    url = make_url(checked_url(source))
    kind: type[QueueDialect] = pkgutil.resolve_name(f"tickwatch.store.dialects.{DIALECTS[url.get_backend_name()]}")
    dialect = kind(url.set(drivername=kind.driver), prefix)
    shared = is_shared(source)
    engine = source.execution_options(isolation_level="AUTOCOMMIT") if shared else _create(dialect)
    _engines[engine] = dialect
    return dialect, engine, not shared


def _create(dialect: Dialect) -> Engine:
    try:
        engine = dialect.create_engine(
            isolation_level="AUTOCOMMIT",
            pool_size=8,
            max_overflow=24,
            pool_use_lifo=True,
            pool_reset_on_return=None,
            hide_parameters=True,
        )
    except ImportError:
        raise MissingExtraError(f"A {dialect.url.get_backend_name()} database", dialect.extra) from None
    if dialect.is_server:
        _ping_when_rested(engine)
    _close_when_dropped(engine)
    return engine


def _close_when_dropped(engine: Engine) -> None:
    """Close the connections when the engine is collected: `close` may never be called, or miss one still in use."""
    opened: dict[int, Any] = {}
    event.listen(engine, "connect", lambda connection, _: opened.update({id(connection): (os.getpid(), connection)}))
    for name in ("close", "detach"):
        event.listen(engine, name, lambda connection, _: opened.pop(id(connection), None))

    def close_all() -> None:
        for pid, connection in opened.values():
            with suppress(Exception):
                if pid == os.getpid():
                    connection.close()

    finalize(engine, close_all).atexit = False


def _ping_when_rested(engine: Engine) -> None:
    ping = engine.dialect.do_ping

    @event.listens_for(engine, "checkout")
    def checkout(connection: Any, record: Any, proxy: object) -> None:
        now = time.monotonic()
        last, record.info["used_at"] = record.info.get("used_at", now), now
        if now - last > PING_AFTER:
            try:
                ping(connection)
            except Exception as error:
                stale = DisconnectionError()
                stale.invalidate_pool = True
                raise stale from error


def _before_fork() -> None:
    for engine, dialect in list(_engines.items()):
        dialect.before_fork(engine)


def _after_fork() -> None:
    for engine, dialect in list(_engines.items()):
        engine.dispose(close=False)
        dialect.after_fork()


os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
