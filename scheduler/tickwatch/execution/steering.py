"""The exceptions with which a handler decides what becomes of its job, and the one that tells it to hurry."""

from tickwatch.clock import Duration, format_duration, to_seconds
from tickwatch.errors import InvalidArgumentError


class Retry(Exception):
    """Fail this attempt and, if the job has another, make it `after` this long in place of the usual wait."""

    def __init__(self, reason: str | BaseException = "", *, after: Duration | str | None = None) -> None:
        if not isinstance(reason, str | BaseException):
            raise InvalidArgumentError(f"Give the wait by name, as in Retry(after={reason!r}).", "after")
        super().__init__(reason)
        self.after = None if after is None else to_seconds(after, "after")

    def __str__(self) -> str:
        wait = "" if self.after is None else f" in {format_duration(self.after)}"
        cause = self.__cause__ or (None if self.__suppress_context__ else self.__context__)
        unexplained = f"{type(cause).__name__}: {cause}" if cause else f"The handler asked to be tried again{wait}."
        return super().__str__() or unexplained


class Snooze(Exception):
    """Run the job again `after` this long. This uses no attempt and is no failure."""

    def __init__(self, after: Duration | str) -> None:
        self.after = to_seconds(after, "after")
        super().__init__(self.after)


class Fail(Exception):
    """Fail the job for good, however many attempts it has left."""


class SoftTimeout(Exception):
    """Raised inside a handler that has run for its task's `soft_timeout`."""


class JobStopped(BaseException):
    """Raised inside a handler that has timed out or been cancelled, so that its `finally` blocks run."""


class JobParked(BaseException):
    """Raised inside a handler that begins to wait. It will be called again from the top when the wait is over."""


class JudgedByCause(Exception):
    """An exception whose `__cause__` decides whether the job is tried again."""
