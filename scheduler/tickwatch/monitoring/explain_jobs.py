"""Say what became of a job, or what it waits for."""

from datetime import UTC, tzinfo
from typing import assert_never

from msgspec.structs import replace

from tickwatch.clock import format_duration, to_instant
from tickwatch.models import EXPIRED, REPLACED, Execution, Job
from tickwatch.monitoring import holds
from tickwatch.monitoring.explanation import Explanation, Verdict, local_time, span
from tickwatch.monitoring.queries.jobs import JobQueries
from tickwatch.repository import ScheduleRepository

JOBS_NAMED = 3

_ENDINGS = {"success": "succeeded", "failed": "failed", "timeout": "timed out"}


def explain_job(repository: ScheduleRepository, jobs: JobQueries, job: Job) -> Explanation:
    return replace(JobExplainer(repository, jobs, jobs.fleet_state(), UTC).explain(job), tick=job.tick)


class JobExplainer:
    """Times are written in `zone`."""

    def __init__(self, repository: ScheduleRepository, jobs: JobQueries, fleet: holds.FleetState, zone: tzinfo) -> None:
        self._repository = repository
        self._jobs = jobs
        self._fleet = fleet
        self._zone = zone

    def explain(self, job: Job, subject: str | None = None) -> Explanation:
        """`subject` is what led to the job, as in "The tick at 08:00". Without one, the job is the subject."""

        def say(verdict: Verdict, summary: str) -> Explanation:
            return Explanation(task=job.task, verdict=verdict, summary=summary, job_id=job.id)

        became, ran_as = ("was made up for by",) * 2 if job.backfill else ("became", "ran as")
        made = f"{subject} {became} job {job.id}, which" if subject else f"Job {job.id} of {job.task}"
        if job.state == "running":
            return replace(say("running", f"{made} {self.running(job)}"), worker=job.worker)
        attempts = self._repository.history.attempts(job.id)
        if hold := self._jobs.hold(job, self._fleet):
            text = f"{made} is waiting {self._waiting(hold, attempts)}."
            return replace(say("waiting", text), waiting_for=hold.reason)
        if job.state == "cancelled" and job.error and job.error.type == EXPIRED:
            return say("cancelled", f"{made} expired. {job.error.message}")
        if not attempts or (job.state == "cancelled" and attempts[-1].status != "cancelled"):
            why = f" {job.error.message}" if job.error and job.error.type == REPLACED else ""
            return say("cancelled", f"{made} was cancelled while it waited.{why}")
        last, lag = attempts[-1], attempts[0].lag
        ran = f"{subject} {ran_as} job {job.id}" if subject else f"{made} ran"
        late = span(to_instant(job.tick), to_instant(attempts[0].started_at)) if job.backfill and job.tick else None
        text = f"{ran} on {last.worker}, starting {late or format_duration(lag)} late. "
        text += f"{'It' if last.attempt == 1 else f'Attempt {last.attempt}'} {_ending(last)}."
        found = say("cancelled" if job.state == "cancelled" else "ran", text)
        return replace(found, status=last.status, worker=last.worker, lag=lag)

    def running(self, job: Job) -> str:
        """Return the rest of a sentence whose subject is this running job."""
        due = span(to_instant(job.run_at), self._fleet.now)
        text = f"is running on {job.worker} (attempt {job.attempts}, due {due} ago)."
        if any(worker.id == job.worker for worker in self._fleet.workers):
            return text
        return f"{text} That worker is not reporting: a live one will recover the job once its lease has run out."

    def _waiting(self, hold: holds.Hold, attempts: list[Execution]) -> str:
        """Return the words that follow "is waiting"."""
        match hold:
            case holds.NotDue(until) | holds.RetryDelay(until) if attempts and attempts[-1].status == "snoozed":
                return f"until {self._when(until)}, because its handler snoozed it"
            case holds.NotDue(until):
                return f"until {self._when(until)}"
            case holds.RetryDelay(until):
                last = f". Attempt {attempts[-1].attempt} {_ending(attempts[-1])}" if attempts else ""
                return f"for a retry at {self._when(until)}{last}"
            case holds.Sleeping(until):
                return f"for the end of its sleep at {self._when(until)}"
            case holds.ChildrenRunning(count):
                return f"for {count:,} of its children to end"
            case holds.NoMessage(name, until):
                return f"for the message {name!r}" + (f", until {self._when(until)}" if until else "")
            case holds.InMaintenance(since):
                return f"for the end of maintenance, on since {local_time(since, self._zone)}"
            case holds.Paused(queue, since):
                return f"for queue {queue!r} to be resumed: it has been paused since {local_time(since, self._zone)}"
            case holds.KeyBusy([job_id]):
                return f"for its concurrency key, which job {job_id} has"
            case holds.KeyBusy(job_ids):
                some = ", ".join(map(str, job_ids[:JOBS_NAMED])) + (" and others" if job_ids[JOBS_NAMED:] else "")
                return f"for its concurrency key, which jobs {some} have"
            case holds.NoWorker(handler, queue):
                return f"for a worker: none that is live has handler {handler!r} and takes queue {queue!r}"
            case holds.CannotStart(worker, failure):
                return f"for a worker: {worker} cannot start child processes, because {failure.detail}"
            case holds.EarlierJob(job_id):
                return f"for job {job_id} of the same task to finish, since they may not overlap"
            case holds.Limit(limits):
                return "for room under " + " and ".join(f"{name}={value}" for name, value in limits.items())
            case holds.Slot(workers, full):
                why = "the workers that can run it are full" if full == len(workers) else "it is in line"
                return f"for a free slot: {why}"
            case _:
                assert_never(hold)

    def _when(self, until: int) -> str:
        return f"{local_time(until, self._zone)}, in {span(self._fleet.now, until)}"


def _ending(execution: Execution) -> str:
    how = _ENDINGS.get(execution.status, f"was {execution.status}")
    error = f": {str(execution.error).splitlines()[0][:300].rstrip('.')}" if execution.error else ""
    return f"{how} after {format_duration(execution.duration)}{error}"
