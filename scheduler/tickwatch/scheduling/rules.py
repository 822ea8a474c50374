"""Give a job its task's rules of flow control, in the same way on every route by which it can arrive."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from tickwatch.clock import SECOND
from tickwatch.errors import InvalidArgumentError
from tickwatch.models import Options
from tickwatch.repository.records import NewJob
from tickwatch.runtime.templates import Template, template

DEBOUNCE_NEEDS_UNIQUE = "debounce needs unique, which says which requests are the same."


def templates_of(options: Options) -> Iterator[tuple[str, Template]]:
    for option, text in (("concurrency_key", options.concurrency_key), ("unique", options.unique)):
        if text is not None:
            yield option, template(option, text)


def with_fixed_rules(job: NewJob, options: Options) -> NewJob:
    """Apply the rules that do not depend on the arguments."""
    expires = None if options.expires is None else max(1, round(options.expires * SECOND))
    debounce = round((options.debounce or 0) * SECOND)
    return replace(job, key_limit=options.key_concurrency, debounce=debounce, expires=expires)


def with_texts(job: NewJob, options: Options, defaults: str | None, args: str | None = None) -> NewJob:
    """Fill the templates for which the job has no text of its own, from `args` or else from the job's arguments."""
    if options.concurrency_key is None and options.unique is None:
        return job
    values = msgspec.json.decode(args or job.args)
    if defaults:
        values = msgspec.json.decode(defaults) | values
    texts: dict[str, Any] = {
        name: each.fill(values) for name, each in templates_of(options) if getattr(job, name) is None
    }
    return replace(job, **texts)


def checked(job: NewJob) -> NewJob:
    """Refuse a job whose own options and whose task's rules do not fit together."""
    if job.debounce and job.unique is None:
        raise InvalidArgumentError(DEBOUNCE_NEEDS_UNIQUE, "debounce")
    return job
