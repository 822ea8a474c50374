"""Give their task's rules to jobs that were stored without them.

That happens when a name is enqueued before any worker has defined it, and when a deploy adds a rule to a task that has
jobs waiting. `unique` cannot be applied afterwards, since each request has already been answered with a job.
"""

from collections.abc import Mapping

from msgspec.structs import replace

from tickwatch.errors import TaskSchedulerError
from tickwatch.repository import ScheduleRepository
from tickwatch.repository.records import Claim, LateRules
from tickwatch.tasks.handlers import Handler


def ready_to_run(repository: ScheduleRepository, claims: list[Claim], handlers: Mapping[str, Handler]) -> list[Claim]:
    """Hand back the jobs that lack a rule, now with that rule, and return the others."""
    used = [handlers[name] for name in {claim.handler for claim in claims}]
    if not any(each.options.concurrency_key or each.options.expires for each in used):
        return claims
    late = {claim.id: rules for claim in claims if (rules := _missing(claim, handlers[claim.handler]))}
    if late:
        repository.leases.release_with(list(late.values()))
    return [claim for claim in claims if claim.id not in late]


def _missing(claim: Claim, handler: Handler) -> LateRules | None:
    lacks_key = claim.concurrency_key is None and handler.options.concurrency_key is not None
    # A stored task may have switched off its handler's expiry. So has a backfill, for its ticks and those it holds up.
    may_expire = claim.task == claim.handler and claim.tick is None
    lacks_expiry = may_expire and claim.expires is None and handler.options.expires is not None
    if not (lacks_key or lacks_expiry):
        return None
    job = handler.new_job()
    expires = job.expires if lacks_expiry else claim.expires
    if not lacks_key:
        return LateRules(claim.id, claim.token, claim.concurrency_key, None, expires)
    try:
        # The placeholder for `unique` keeps that template from being filled.
        key = handler.with_texts(replace(job, args=claim.args, unique=""), json_forms=True).concurrency_key
    except TaskSchedulerError:
        # It is too late to refuse the job. All such jobs of a handler share one key, so they keep to the limit.
        key = f"unfilled:{handler.name}"
    return LateRules(claim.id, claim.token, key, job.key_limit, expires)
