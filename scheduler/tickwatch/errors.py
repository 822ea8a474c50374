"""Every error that Tickwatch raises."""

from collections.abc import Iterable
from difflib import get_close_matches


class TaskSchedulerError(Exception):
    """The root of all Tickwatch errors."""


class ConfigurationError(TaskSchedulerError, ValueError):
    """A setting, an option or a task definition cannot be used."""


class InvalidCronError(ConfigurationError):
    """A cron expression is malformed or can never fire, or its time zone is unknown."""


class MissingExtraError(ConfigurationError):
    """A feature needs an optional dependency."""

    def __init__(self, feature: str, extra: str) -> None:
        super().__init__(
            f"{feature} needs the {extra!r} extra. In Tickwatch's source folder, run: pip install '.[{extra}]'"
        )


class InvalidArgumentError(TaskSchedulerError, ValueError):
    """A value was refused, and nothing was stored. `field` names it."""

    def __init__(self, message: str, field: str = "args") -> None:
        super().__init__(message)
        self.field = field


class UnknownTaskError(TaskSchedulerError, LookupError):
    """No task has this name or id."""


class UnknownJobError(TaskSchedulerError, LookupError):
    """No job has this id or key."""


class ConflictError(TaskSchedulerError):
    """The task or job is not in a state that allows this."""


class DuplicateJobError(ConflictError):
    """The key belongs to a job with another task or other arguments."""


class WaitTimeoutError(TaskSchedulerError, TimeoutError):
    """The job did not finish in the time allowed."""


class JobCancelledError(TaskSchedulerError):
    """The job was cancelled, so it has no result."""


class StorageError(TaskSchedulerError):
    """The database could not be reached or refused a statement."""


class KeyHeldError(StorageError):
    """Another transaction has stored a job with this key, and has not yet committed or rolled back."""


class SchemaError(StorageError):
    """The database holds tables that this version cannot use."""


class RunnerError(TaskSchedulerError):
    """A command or request failed. `code` is its exit status or HTTP status."""

    def __init__(self, message: str, code: int | None = None) -> None:
        super().__init__(message)
        self.code = code


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the closest known name, or nothing."""
    closest = get_close_matches(name, list(known), n=1)
    return f" Did you mean {closest[0]!r}?" if closest else ""
