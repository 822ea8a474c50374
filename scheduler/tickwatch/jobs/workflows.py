"""Show a job's steps and children as they stand."""

from collections import Counter
from collections.abc import Mapping, Sequence

import msgspec

from tickwatch.clock import Instant, optional_datetime, to_datetime, to_instant
from tickwatch.errors import InvalidArgumentError
from tickwatch.models import ChildCounts, ErrorInfo, Job, JobState, Page, Step, StepState
from tickwatch.repository import ScheduleRepository
from tickwatch.repository.records import SavedStep
from tickwatch.repository.steps import Child, unpack_ids

_ORDER: dict[JobState, int] = {"failed": 0, "cancelled": 1, "running": 2, "pending": 3, "completed": 4}


def steps_of(repository: ScheduleRepository, job: Job) -> list[Step]:
    saved = repository.steps.load({job.id: 0}).get(job.id, [])
    if not saved:
        return []
    ids = {step.number: unpack_ids(step.children) for step in saved}
    children: dict[int, Child] = {}
    for kind in ("call", "map"):
        own = [each for step in saved if step.kind == kind for each in ids[step.number]]
        children |= repository.steps.children(own, details=kind == "call") if own else {}
    messages = {-step.number: step for step in saved if step.kind == "message"}
    now = to_instant(job.finished_at) if job.finished_at else repository.now()
    shown = []
    for step in sorted(saved, key=lambda step: (step.number < 0, abs(step.number))):
        if step.kind in ("call", "map"):
            shown.append(_with_children(step, ids[step.number], children))
        elif step.kind == "step":
            shown.append(_inline(step))
        elif step.kind != "message" or -step.number in messages:
            shown.append(_wait(step, job, now, messages))
    return shown


def children_page(
    repository: ScheduleRepository,
    parent: int,
    step: int | None,
    state: JobState | None,
    task: str | None,
    limit: int,
    after: str | None,
) -> Page[Job]:
    """The cursor is the place in the order of the last child that was shown."""
    rank, _, last = (after or "0-0").partition("-")
    if not (rank.isdecimal() and last.isdecimal() and len(after or "") < 24):
        raise InvalidArgumentError("after must be the `next` of an earlier page.", "after")
    saved = repository.steps.load({parent: 0}).get(parent, [])
    ids = [child for each in saved if step in (None, each.number) for child in unpack_ids(each.children)]
    children = repository.steps.children(ids, details=task is not None).values() if ids else ()
    wanted = [
        (_ORDER[each.state], each.id) for each in children if state in (None, each.state) and task in (None, each.task)
    ]
    start = (int(rank), int(last))
    places = sorted([place for place in wanted if place > start])
    jobs = repository.jobs.get_many([job_id for _, job_id in places[:limit]])
    following = "{}-{}".format(*places[limit - 1]) if len(places) > limit else None
    return Page([jobs[job_id] for _, job_id in places[:limit] if job_id in jobs], following)


def _shown(step: SavedStep, state: StepState, finished_at: Instant | None, **more: object) -> Step:
    return Step(
        number=step.number,
        kind=step.kind,
        name=step.name,
        state=state,
        started_at=to_datetime(step.started_at or 0),
        finished_at=optional_datetime(finished_at),
        **more,  # type: ignore[arg-type]
    )


def _error(text: str | None) -> ErrorInfo | None:
    return None if text is None else msgspec.json.decode(text, type=ErrorInfo)


def _inline(step: SavedStep) -> Step:
    if step.state == "done":
        return _shown(step, "completed", step.ends_at, result=msgspec.json.decode(step.data or "null"))
    if step.state == "open":
        return _shown(step, "waiting", None)
    return _shown(step, "failed", step.ends_at, error=_error(step.data), caught=step.state == "caught")


def _wait(step: SavedStep, job: Job, now: Instant, messages: dict[int, SavedStep]) -> Step:
    """A message that a step has received is taken out of `messages`, so that it is shown only once."""
    if step.kind == "message":
        return _shown(
            step, "cancelled" if job.finished else "waiting", None, result=msgspec.json.decode(step.data or "")
        )
    if step.state == "done":
        value = msgspec.json.decode(messages.pop(int(step.data or 0)).data or "")
        return _shown(step, "completed", step.ends_at, result=value)
    until = optional_datetime(step.ends_at)
    if step.state != "open":
        error = ErrorInfo("ReceiveTimeout", "No message came in time.")
        return _shown(step, "failed", step.ends_at, until=until, error=error, caught=step.state == "caught")
    if step.kind == "sleep" and (step.ends_at or 0) <= now:
        return _shown(step, "completed", step.ends_at, until=until)
    return _shown(step, "cancelled", now, until=until) if job.finished else _shown(step, "waiting", None, until=until)


def _with_children(step: SavedStep, ids: Sequence[int], children: Mapping[int, Child]) -> Step:
    own = [children[each] for each in ids if each in children]
    counts = ChildCounts(total=len(ids), **Counter[str]([child.state for child in own]))
    state: StepState = "failed" if counts.failed else "cancelled" if counts.cancelled else "completed"
    more: dict[str, object] = {"children": counts, "caught": step.state == "caught"}
    if step.kind == "call":
        more["child_id"] = ids[0]
        if own:
            more.update(result=msgspec.json.decode(own[0].result or "null"), error=_error(own[0].error))
    if counts.pending or counts.running:
        return _shown(step, "waiting", None, **more)
    return _shown(step, state, max([child.finished_at or 0 for child in own], default=step.ends_at), **more)
