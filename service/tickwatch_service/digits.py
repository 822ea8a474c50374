"""Show the numbers in stored arguments with the digits that they were sent with."""

from typing import Any

import msgspec
from msgspec.structs import replace

from tickwatch.jobs.digits import text_of
from tickwatch.models import Job, TaskInfo


def with_digits(value: Any) -> Any:
    """Prepare a value for encoding: each job or task in it gets its stored JSON in place of its arguments."""
    if isinstance(value, Job | TaskInfo):
        return value if type(value.args) is dict else replace(value, args=with_digits(value.args))
    if isinstance(value, list):
        return [with_digits(each) for each in value]
    if type(value) is dict:
        return {name: with_digits(each) for name, each in value.items()}
    if isinstance(value, dict):
        # Arguments that remember their JSON are a subclass of dict.
        return msgspec.Raw(text_of(value))
    if isinstance(value, msgspec.Struct) and hasattr(value, "items"):
        return replace(value, items=with_digits(value.items))
    return value
