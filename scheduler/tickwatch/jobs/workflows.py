"""Show a job's steps and children as they stand."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

import msgspec

from tickwatch.clock import Instant, optional_datetime, to_datetime, to_instant
from tickwatch.errors import InvalidArgumentError
from tickwatch.models import ChildCounts, ErrorInfo, Job, JobState, Page, Step, StepState
from tickwatch.repository import ScheduleRepository
from tickwatch.repository.records import SavedStep
from tickwatch.repository.steps import Child, ChildTally, IdRun, id_runs, unpack_ids

# The order in which children are listed.
_ORDER: tuple[JobState, ...] = ("failed", "cancelled", "running", "pending", "completed")
# The children of smaller maps are all read at once. The database counts those of each larger one.
_LARGE_MAP = 200

Tallies = dict[JobState, ChildTally]


class StepReader:
    """Reads one job's steps, and reuses its counts of their children."""

    def __init__(self, repository: ScheduleRepository, job: Job) -> None:
        self._repository = repository
        self._job = job
        # A repository that was written without workflows has no such part.
        self._saved = repository.steps.load({job.id: 0}).get(job.id, []) if hasattr(repository, "steps") else []
        self._runs = {step.number: id_runs(step.children) for step in self._saved if step.kind in ("call", "map")}
        self._tallies: dict[int, Tallies] = {}

    def steps(self) -> list[Step]:
        job, saved = self._job, self._saved
        if not saved:
            return []
        children = self._count_children()
        messages = {-step.number: step for step in saved if step.kind == "message"}
        now = to_instant(job.finished_at) if job.finished_at else self._repository.now()
        shown = []
        for step in sorted(saved, key=lambda step: (step.number < 0, abs(step.number))):
            if step.kind in ("call", "map"):
                shown.append(_with_children(step, self._runs[step.number], self._tallies[step.number], children))
            elif step.kind == "step":
                shown.append(_inline(step))
            elif step.kind != "message" or -step.number in messages:
                shown.append(_wait(step, job, now, messages))
        return shown

    def first_children(self, step: int, limit: int) -> list[int]:
        """Return the ids with which a listing of a step's children begins. Call `steps` first."""
        ids: list[int] = []
        for state in _ORDER:
            if (tally := self._tallies[step].get(state)) and len(ids) < limit:
                runs = _after(self._runs[step], tally.first_id - 1)
                ids += self._repository.steps.pick(runs, state, None, min(tally.jobs, limit - len(ids)))
        # A child may have changed its state between two of these reads.
        return list(dict.fromkeys(ids))

    def children(
        self, step: int | None, state: JobState | None, task: str | None, limit: int, after: str | None
    ) -> Page[Job]:
        """The cursor is the place in the order of the last child that was shown."""
        cursor = re.fullmatch(r"([0-4])-([0-9]{1,18})", after or "0-0")
        if not cursor:
            raise InvalidArgumentError("after must be the `next` of an earlier page.", "after")
        first_rank, last_id = map(int, cursor.groups())
        runs = [run for number, own in self._runs.items() if step in (None, number) for run in own]
        places: list[tuple[int, int]] = []
        for rank, each in list(enumerate(_ORDER))[first_rank:]:
            if state in (None, each) and len(places) <= limit:
                left = _after(runs, last_id) if rank == first_rank else runs
                places += [
                    (rank, job) for job in self._repository.steps.pick(left, each, task, limit + 1 - len(places))
                ]
        ids = list(dict.fromkeys(job_id for _, job_id in places[:limit]))
        jobs = self._repository.jobs.get_many(ids)
        following = "{}-{}".format(*places[limit - 1]) if len(places) > limit else None
        return Page([jobs[job_id] for job_id in ids if job_id in jobs], following)

    def _count_children(self) -> dict[int, Child]:
        """Fill in the tallies, and return the children that had to be read for that."""
        store, children = self._repository.steps, dict[int, Child]()
        small = {
            step: unpack_ids(step.children)
            for step in self._saved
            if 0 < _size(self._runs.get(step.number, ())) < _LARGE_MAP
        }
        for kind in ("call", "map"):
            own = [each for step, ids in small.items() if step.kind == kind for each in ids]
            children |= store.children(own, details=kind == "call") if own else {}
        for step, ids in small.items():
            self._tallies[step.number] = _tally([children[each] for each in ids if each in children])
        for number in self._runs.keys() - self._tallies.keys():
            self._tallies[number] = store.tally(self._runs[number])
        return children


def _size(runs: Sequence[IdRun]) -> int:
    return sum(count for _, count in runs)


def _after(runs: Sequence[IdRun], last: int) -> list[IdRun]:
    """Leave out the ids up to `last`."""
    return [
        (max(first, last + 1), min(count, first + count - last - 1))
        for first, count in runs
        if first + count > last + 1
    ]


def _tally(children: Sequence[Child]) -> Tallies:
    by_state = defaultdict(list)
    for child in children:
        by_state[child.state].append(child)
    return {
        state: ChildTally(len(own), min(each.id for each in own), max(each.finished_at or 0 for each in own))
        for state, own in by_state.items()
    }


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


def _with_children(step: SavedStep, runs: Sequence[IdRun], tallies: Tallies, children: Mapping[int, Child]) -> Step:
    counts = ChildCounts(total=_size(runs), **{state: tally.jobs for state, tally in tallies.items()})
    state: StepState = "failed" if counts.failed else "cancelled" if counts.cancelled else "completed"
    more: dict[str, object] = {"children": counts, "caught": step.state == "caught"}
    if step.kind == "call":
        more["child_id"] = runs[0][0]
        if child := children.get(runs[0][0]):
            more.update(result=msgspec.json.decode(child.result or "null"), error=_error(child.error))
    if counts.pending or counts.running:
        return _shown(step, "waiting", None, **more)
    return _shown(step, state, max([tally.ended_at for tally in tallies.values()], default=step.ends_at), **more)
