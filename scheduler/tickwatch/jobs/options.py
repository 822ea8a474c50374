"""The options of one job, as `using` takes them."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, TypedDict

from msgspec.structs import replace

from tickwatch.clock import SECOND, Duration, to_instant, to_seconds
from tickwatch.errors import InvalidArgumentError, did_you_mean
from tickwatch.jobs.codec import to_plain_json
from tickwatch.models import MAX_PRIORITY
from tickwatch.repository.records import NewJob
from tickwatch.runtime.checks import check_name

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


def with_options(job: NewJob, options: JobOptions) -> NewJob:
    """Check the options of `using` and apply all but the connection."""
    changes: dict[str, Any] = {}
    for name in options.keys() - JobOptions.__optional_keys__:
        raise InvalidArgumentError(
            f"There is no job option {name!r}.{did_you_mean(name, JobOptions.__optional_keys__)}", name
        )
    if (run_at := options.get("run_at")) is not None:
        changes["run_at"] = to_instant(run_at)
    if (delay := options.get("delay")) is not None:
        if run_at is not None:
            raise InvalidArgumentError("Give either run_at or delay, not both.", "delay")
        changes["delay"] = round(to_seconds(delay, "delay") * SECOND)
    if (key := options.get("key")) is not None:
        changes["key"] = check_name(key, "key", MAX_KEY_LENGTH)
    if (queue := options.get("queue")) is not None:
        changes["queue"] = check_name(queue, "queue")
    if (priority := options.get("priority")) is not None:
        if type(priority) is not int or abs(priority) > MAX_PRIORITY:
            raise InvalidArgumentError(f"priority must be a whole number within ±{MAX_PRIORITY:,}.", "priority")
        changes["priority"] = priority
    if (metadata := options.get("metadata")) is not None:
        changes["metadata"] = to_plain_json(metadata, "metadata")
    return replace(job, **changes)
