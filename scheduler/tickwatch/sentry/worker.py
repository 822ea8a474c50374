"""Report the failures that no child does: timeouts, crashes, lost workers, and all of them if children lack Sentry."""

import re
from typing import Any

import sentry_sdk

from tickwatch.events import TaskFailed
from tickwatch.models import FAILURES
from tickwatch.sentry.sdk import MECHANISM, capture_failure, is_sending, job_scope, may_send_source

# The SDK drops events once a hundred are waiting, so each is given this long to leave before the next is made.
SEND_WAIT = 1.0

_HEADING = "Traceback (most recent call last):"
_FRAME = re.compile(r'^[ |]*File "(.+)", line (\d+), in (.+)(?:\n[ |]*    (?!File ")(\S.*))?', re.MULTILINE)


def report_failure(failure: TaskFailed) -> None:
    if failure.reported or not _is_error(failure) or not is_sending():
        return
    cause = failure.error.cause
    exception: dict[str, Any] = {"type": cause.type, "value": cause.message, "mechanism": dict(MECHANISM)}
    if frames := _frames(cause.traceback or ""):
        exception["stacktrace"] = {"frames": frames}
    event: dict[str, Any] = {"level": "error", "exception": {"values": [exception]}}
    if failure.status != "failed":
        # A job is stopped at another line each time, and the crashes of all tasks have the same words.
        event["fingerprint"] = ["tickwatch", failure.task_name, cause.type]
    with job_scope(failure.claim):
        capture_failure(event, {}, failure.status, failure.will_retry)
    sentry_sdk.flush(SEND_WAIT)


def _is_error(failure: TaskFailed) -> bool:
    if failure.will_retry:
        return failure.status in FAILURES and not failure.retry_requested
    return failure.status != "cancelled"


def _frames(traceback: str) -> list[dict[str, Any]]:
    """Read the stack of the last exception in a traceback's text, which is all that the worker has of it."""
    with_source = may_send_source()
    return [
        {"abs_path": file, "filename": file, "lineno": int(line), "function": function}
        | ({"context_line": source} if source and with_source else {})
        for file, line, function, source in _FRAME.findall(traceback.rpartition(_HEADING)[2])
    ]
