"""Words for why the database is not usable. They go out on open routes, so they quote no error."""

from tickwatch.errors import SchemaError
from tickwatch.monitoring.storage import Cause, Storage

SEE_THE_LOG = "Check that it is running and can be reached; the log has the details."

WORDS: dict[Cause, str] = {
    "full": "The database's disk is full, so nothing can be stored. Free some space.",
    "read_only": "The database is read-only, so nothing can be stored. Make it writable, or connect to the primary.",
    "locked": "The database is locked by another connection. Find that transaction, and end it.",
    "gone": "The database or one of its tables has been deleted or replaced. Restore it, and restart this process.",
    "denied": "The database denies access. Check the user, its password and its grants.",
    "damaged": "The database is damaged. Restore it from a backup.",
    "io": "The database cannot read or write its disk. Check the disk, its free space and any quota.",
    "connections": "The database has no connection to spare. Raise its limit, or close idle ones.",
}


def describe_failure(storage: Storage, error: BaseException | None, otherwise: str) -> str:
    """Name the cause of an error if it is known, and otherwise return the given words."""
    if isinstance(error, SchemaError):
        return (
            "The database has tables that this Tickwatch cannot use. "
            "Upgrade Tickwatch or run `tickwatch migrate`; the log says which."
        )
    cause = storage.cause_of(error) if error else None
    return WORDS[cause] if cause else otherwise
