"""Wait for a time or for a message, without holding a process."""

from typing import Any

import msgspec
from msgspec.structs import replace

from tickwatch.clock import SECOND, Duration, to_seconds
from tickwatch.flow.errors import ReceiveTimeout, WorkflowError
from tickwatch.flow.run import current_run
from tickwatch.repository.records import Park, SavedStep
from tickwatch.runtime.checks import check_name


def sleep(duration: Duration | str, *, name: str = "sleep") -> None:
    """Park the job for this long. Outside a job it returns at once."""
    lasts = round(to_seconds(duration, "duration") * SECOND)
    check_name(name, "A sleep's name")
    if (run := current_run()) is None:
        return
    run.check_may_wait()
    key, entry = run.find("sleep", name)
    if entry is None:
        run.park([replace(run.new_step(key), lasts=lasts)], Park(lasts=lasts))
    if (entry.step.ends_at or 0) > run.claim.claimed_at:
        run.park([], Park(until=entry.step.ends_at))


async def asleep(duration: Duration | str, *, name: str = "sleep") -> None:
    sleep(duration, name=name)


def receive(name: str, *, timeout: Duration | str | None = None) -> Any:
    """Return the next message of this name that `app.jobs.send` has given the job, parking it until there is one."""
    lasts = None if timeout is None else round(to_seconds(timeout, "timeout") * SECOND)
    check_name(name, "A message's name")
    if (run := current_run()) is None:
        if timeout is None:
            raise WorkflowError(f"Only a job can be sent the message {name!r}. In a test, use run_jobs.")
        raise ReceiveTimeout(name)
    run.check_may_wait()
    key, entry = run.find("receive", name)
    is_new = entry is None or entry.step.state == "failed"
    step = entry.step if entry and not is_new else replace(run.new_step(key, entry), lasts=lasts)
    if step.state == "done":
        return _value(run.messages[int(step.data or 0) - 1])
    # A message's time and the deadline are both stored, so a run that is repeated decides the same.
    if step.state == "open" and (message := run.take_message(name, step.ends_at)):
        ends_at = max(message.started_at or 0, step.started_at or 0) if step.started_at else None
        run.note(replace(step, state="done", data=str(-message.number), ends_at=ends_at, lasts=0))
        return _value(message)
    if step.ends_at is None or step.ends_at > run.claim.claimed_at:
        park = Park(until=step.ends_at, lasts=step.lasts, message=name, messages_seen=len(run.messages))
        run.park([step] if is_new else [], park)
    timed_out = ReceiveTimeout(name)
    timed_out.steps = [replace(step, state="caught")]
    if step.state == "open":
        run.note(timed_out.steps[0])
    raise timed_out


async def areceive(name: str, *, timeout: Duration | str | None = None) -> Any:
    return receive(name, timeout=timeout)


def _value(message: SavedStep) -> Any:
    return msgspec.json.decode(message.data or "null")
