"""The options of one job, as `using` takes them."""

from collections.abc import Iterable, Mapping, Sequence, Set
from datetime import datetime
from typing import Any, TypedDict

from msgspec.structs import replace

from tickwatch.clock import SECOND, Duration, to_instant, to_seconds
from tickwatch.errors import InvalidArgumentError
from tickwatch.jobs.codec import to_plain_json
from tickwatch.models import MAX_PRIORITY
from tickwatch.repository.records import NewJob
from tickwatch.runtime import celery_names
from tickwatch.runtime.checks import check_name
from tickwatch.runtime.templates import own_text

MAX_KEY_LENGTH = 255


class JobOptions(TypedDict, total=False):
    """The keyword arguments of `using`."""

    run_at: datetime | None
    delay: Duration | None
    key: str | None
    priority: int | None
    queue: str | None
    metadata: Mapping[str, Any] | None
    connection: Any
    concurrency_key: str | None
    unique: str | None
    debounce: Duration | None
    expires: Duration | None


def with_options(job: NewJob, options: JobOptions) -> NewJob:
    """Check the options of `using` and apply all but the connection."""
    changes: dict[str, Any] = {}
    for name in options.keys() - JobOptions.__optional_keys__:
        hint = celery_names.hint_for(name, celery_names.JOB_OPTIONS, JobOptions.__optional_keys__)
        raise InvalidArgumentError(f"There is no job option {name!r}.{hint}", name)
    if (run_at := options.get("run_at")) is not None:
        changes["run_at"] = to_instant(run_at)
    if (delay := options.get("delay")) is not None:
        if run_at is not None:
            raise InvalidArgumentError("Give either run_at or delay, not both.", "delay")
        changes["delay"] = round(to_seconds(delay, "delay") * SECOND)
    if (key := options.get("key")) is not None:
        changes["key"] = check_name(key, "key", MAX_KEY_LENGTH)
    for name, text in (("concurrency_key", options.get("concurrency_key")), ("unique", options.get("unique"))):
        if text is not None:
            changes[name] = own_text(name, text)
    if (debounce := options.get("debounce")) is not None:
        changes["debounce"] = round(to_seconds(debounce, "debounce") * SECOND)
    if (expires := options.get("expires")) is not None:
        changes["expires"] = round(to_seconds(expires, "expires") * SECOND)
        if not changes["expires"]:
            raise InvalidArgumentError("expires must be more than 0, or the job could never start.", "expires")
    if (queue := options.get("queue")) is not None:
        changes["queue"] = check_name(queue, "queue")
    if (priority := options.get("priority")) is not None:
        if type(priority) is not int or abs(priority) > MAX_PRIORITY:
            raise InvalidArgumentError(f"priority must be a whole number within ±{MAX_PRIORITY:,}.", "priority")
        changes["priority"] = priority
    if (metadata := options.get("metadata")) is not None:
        changes["metadata"] = to_plain_json(metadata, "metadata")
    return replace(job, **changes)


def with_keys(jobs: Sequence[NewJob], keys: Iterable[str | None]) -> list[NewJob]:
    given = [] if isinstance(keys, str | Mapping | Set) or not isinstance(keys, Iterable) else list(keys)
    if len(given) != len(jobs):
        raise InvalidArgumentError(f"keys must list a key, or None, for each of the {len(jobs):,} jobs.", "keys")
    checked = [None if key is None else check_name(key, "keys", MAX_KEY_LENGTH) for key in given]
    return [replace(job, key=key) for job, key in zip(jobs, checked, strict=True)]
