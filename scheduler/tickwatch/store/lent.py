"""Run SQLAlchemy's statements on a driver's connection that a framework owns."""

from typing import Any

from sqlalchemy import Connection, Engine, PoolProxiedConnection


def lent_connection(engine: Engine, driver: Any, info: dict[Any, Any]) -> Connection:
    """The engine only compiles statements, so `driver` may be from any library for the same database."""
    return Connection(engine, _Lent(driver, info))


class _Lent(PoolProxiedConnection):
    """Gives out cursors. Ending the transaction and closing the connection are left to its owner."""

    def __init__(self, driver: Any, info: dict[Any, Any]) -> None:
        self.dbapi_connection = self.driver_connection = driver
        self._info = info

    def __getattr__(self, name: str) -> Any:
        return getattr(self.dbapi_connection, name)

    @property
    def info(self) -> dict[Any, Any]:
        return self._info

    @property
    def is_valid(self) -> bool:
        return True

    def commit(self) -> None:
        return

    def rollback(self) -> None:
        return

    def close(self) -> None:
        return

    def invalidate(self, e: BaseException | None = None, soft: bool = False) -> None:
        return
