"""Report failed attempts to Sentry, in each process where the app has called `sentry_sdk.init`.

The other modules of this package import the SDK, so they are imported only once the app itself has imported it.
"""

import sys

from tickwatch.runtime.bus import Events
from tickwatch.runtime.hooks import Middleware


def child_middleware(is_async: bool) -> list[Middleware]:
    """Return what goes around each attempt in a child. Call it after `on_child_start`, which may set Sentry up."""
    if sys.modules.get("sentry_sdk") is None:
        return []
    from tickwatch.sentry.child import JobScopes
    from tickwatch.sentry.sdk import is_sending

    if not is_sending():
        return []
    scopes = JobScopes()
    return [scopes.around_async if is_async else scopes.around_plain]


def watch_worker(events: Events) -> None:
    """Have this process report the failures that no child does. Calling it again changes nothing."""
    if sys.modules.get("sentry_sdk") is not None:
        from tickwatch.sentry.worker import report_failure

        events.task_failed.connect(report_failure)
