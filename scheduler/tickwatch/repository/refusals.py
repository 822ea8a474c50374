"""Tell a write that fails because of what it holds from one that fails because the storage is unwell."""

from tickwatch.errors import StorageError


class RowRefusedError(StorageError):
    """The storage works, but it refused a value. The other rows of the write may well be accepted without it."""


# Encoding a value can fail before it reaches the storage.
BAD_ROW = (RowRefusedError, ValueError, TypeError, OverflowError)
