"""What to write in place of Celery's names. By spelling alone, `time_limit` would be taken for `rate_limit`."""

from collections.abc import Iterable, Mapping

from tickwatch.errors import did_you_mean

TASK_OPTIONS = {
    "bind": "Leave it out, with the handler's first parameter, and call current_job().",
    "base": "Use on_failure for failures, and @app.middleware for code that runs around each job.",
    "time_limit": "Use timeout.",
    "soft_time_limit": "Use soft_timeout.",
    "max_retries": "Use max_attempts, which counts the first run too.",
    "autoretry_for": "Use retry_on.",
    "dont_autoretry_for": "Use no_retry_on.",
    "default_retry_delay": 'Use retry_delay, with retry_strategy="fixed".',
    "retry_backoff": "Waits double by default. Give the first as retry_delay.",
    "retry_backoff_max": "Use max_retry_delay.",
    "retry_kwargs": "Use max_attempts and retry_delay.",
    "ignore_result": "Leave it out. To store no result, return None.",
    **dict.fromkeys(
        ("acks_late", "reject_on_worker_lost"), "Leave it out. A job that is lost runs again if it has attempts left."
    ),
}
JOB_OPTIONS = {
    "countdown": "Use delay.",
    "eta": "Use run_at.",
    "task_id": "Use key.",
    "headers": "Use metadata.",
    **dict.fromkeys(("args", "kwargs"), "Give the arguments to enqueue()."),
}
METHODS = {
    "delay": "Use enqueue().",
    "delay_on_commit": "Use enqueue(). With DjangoScheduler, the job commits with the transaction.",
    "apply_async": "Use using(…).enqueue().",
    "retry": "Use `raise Retry(after=…)`.",
    "request": "Use current_job().",
    "update_state": "Use current_job().progress().",
    **dict.fromkeys(("s", "si", "signature"), "Inside a job, use call(), map(), or bind() with flow.gather()."),
}


def hint_for(name: str, celerys: Mapping[str, str], ours: Iterable[str] = ()) -> str:
    """Return the sentence to add to an error about an unknown name, after a space, or nothing."""
    return f" {celerys[name]}" if name in celerys else did_you_mean(name, ours)
