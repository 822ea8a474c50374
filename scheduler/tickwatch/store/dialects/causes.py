"""Tell from a driver's error code why the database refused."""

from tickwatch.repository.diagnostics import Cause

# SQLite's error names, PostgreSQL's SQLSTATEs and MySQL's error numbers. An extended SQLite name that is not listed
# counts as its primary one.
_CODES: dict[Cause, tuple[str | int, ...]] = {
    "full": ("SQLITE_FULL", "53100", 1021, 1114),
    "read_only": ("SQLITE_READONLY", "25006", 1036, 1290, 1792, 1836),
    "locked": ("SQLITE_BUSY", "SQLITE_LOCKED", "55P03", 1205),
    "gone": ("SQLITE_READONLY_DBMOVED", "3D000", "42P01", 1049, 1146),
    "denied": ("SQLITE_PERM", "28000", "28P01", "42501", 1044, 1045, 1142),
    "damaged": ("SQLITE_CORRUPT", "SQLITE_NOTADB", "XX001", "XX002"),
    "io": ("SQLITE_IOERR", "58030", 1030),
    "connections": ("53300", 1040, 1203),
}
_CAUSES = {code: cause for cause, codes in _CODES.items() for code in codes}

_MYSQL_LOCK_WAITS = (
    "SELECT count(*) FROM information_schema.processlist WHERE db = database() AND state LIKE 'Waiting for %lock'"
)
# Counts the statements in this database that wait for a table's lock. SQLite refuses such a statement at once.
LOCK_WAITS = {
    "postgresql": "SELECT count(*) FROM pg_locks JOIN pg_database ON pg_database.oid = database "
    "WHERE NOT granted AND datname = current_database()",
    "mysql": _MYSQL_LOCK_WAITS,
    "mariadb": _MYSQL_LOCK_WAITS,
}


def cause_of(error: BaseException | None) -> Cause | None:
    if name := getattr(error, "sqlite_errorname", None):
        return _CAUSES.get(name) or _CAUSES.get("_".join(name.split("_")[:2]))
    # PyMySQL's errors have an SQLSTATE too, but only their number says much.
    number = next(iter(error.args if error else ()), None)
    code = number if isinstance(number, int) else getattr(error, "sqlstate", None)
    return _CAUSES.get(code) if isinstance(code, str | int) else None
