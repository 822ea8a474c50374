"""The routes for jobs."""

from datetime import datetime
from functools import partial
from typing import Annotated, Any

from msgspec import Meta, Raw, Struct
from starlette.responses import PlainTextResponse, Response, StreamingResponse

from tickwatch import Execution, InvalidArgumentError, Job, Scheduler, UnknownJobError
from tickwatch.jobs.options import MAX_KEY_LENGTH, JobOptions
from tickwatch.models import MAX_PRIORITY, MAX_STEPS, JobState, Step
from tickwatch.monitoring.explanation import Explanation
from tickwatch.runtime.checks import MAX_NAME_LENGTH
from tickwatch.runtime.templates import MAX_TEXT_LENGTH
from tickwatch_service.api.endpoints import After, Backend, Endpoints, Limit, Listing, Reply
from tickwatch_service.api.following import follow_log
from tickwatch_service.api.submissions import Submission, trace_context
from tickwatch_service.api.wire import HEADERS

api = Endpoints()

JobId = Annotated[int, Meta(ge=1, le=2**63 - 1, description="The job's id.")]
Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
Key = Annotated[str, Meta(min_length=1, max_length=MAX_KEY_LENGTH, description="Unique while its job is kept.")]
Text = Annotated[str, Meta(min_length=1, max_length=MAX_TEXT_LENGTH)]
Priority = Annotated[int, Meta(ge=-MAX_PRIORITY, le=MAX_PRIORITY, description="Lower runs first.")]
Moment = Annotated[datetime, Meta(tz=True)]
# Raw, so that a number reaches the handler with the digits that it was sent with.
Arguments = Annotated[dict[str, Raw], Meta(description="The handler's arguments, by name.")]


class JobRequest(Struct, forbid_unknown_fields=True):
    """`delay` stands in for `run_at`. It is in seconds, as are `debounce` and `expires`."""

    task: Name
    args: Arguments | None = None
    run_at: Moment | None = None
    delay: Annotated[float, Meta(ge=0)] | None = None
    key: Key | None = None
    metadata: dict[str, Any] | None = None
    queue: Name | None = None
    priority: Priority | None = None
    concurrency_key: Annotated[Text, Meta(description="Limits how many jobs with this text run at once.")] | None = None
    unique: Annotated[Text, Meta(description="Joins a job of the task with this text that has not started.")] | None = (
        None
    )
    debounce: Annotated[float, Meta(ge=0)] | None = None
    expires: Annotated[float, Meta(gt=0)] | None = None


class Message(Struct, forbid_unknown_fields=True):
    """`flow.receive(name)` returns `value`."""

    name: Name
    value: Any = None


class Rescheduling(Struct, forbid_unknown_fields=True):
    run_at: Moment | None = None
    metadata: dict[str, Any] | None = None


@api.add(
    "POST",
    "/jobs",
    {
        200: "The job that has this key already, or the waiting job with this `unique` text.",
        409: "The key belongs to a job with another task or other arguments.",
    },
    headers=["Idempotency-Key", "traceparent", "tracestate"],
)
async def submit_job(
    backend: Backend,
    body: JobRequest,
    idempotency_key: Key | None = None,
    traceparent: str | None = None,
    tracestate: str | None = None,
) -> Reply[Job]:
    """Submit a job for a registered task. The answer comes once the job is committed."""
    options = JobOptions(
        run_at=body.run_at,
        delay=body.delay,
        key=body.key if idempotency_key is None else _key_from_header(idempotency_key, body.key),
        metadata=body.metadata,
        queue=body.queue,
        priority=body.priority,
        concurrency_key=body.concurrency_key,
        unique=body.unique,
        debounce=body.debounce,
        expires=body.expires,
    )
    context = trace_context(backend.app, traceparent, tracestate)
    job, created = await backend.submissions.submit(Submission(body.task, body.args or {}, options, context))
    return Reply(job, created, f"/jobs/{job.id}")


def _key_from_header(header: str, in_body: str | None) -> str:
    if not header.isascii():
        raise InvalidArgumentError("Idempotency-Key must be ASCII. Send any other key in the body.", "Idempotency-Key")
    # The standard for this header puts the key in quotes, and most clients do not.
    key = header[1:-1] if len(header) > 1 and header[0] == header[-1] == '"' else header
    if in_body not in (None, key):
        raise InvalidArgumentError("key and the Idempotency-Key header differ. Give only one.", "key")
    return key


@api.add("GET", "/jobs", {404: "No job has the id `parent`."})
def list_jobs(
    app: Scheduler,
    state: JobState | None = None,
    task: Name | None = None,
    key: Key | None = None,
    parent: Annotated[int, Meta(ge=1, le=2**63 - 1, description="Only this job's children.")] | None = None,
    step: Annotated[int, Meta(ge=1, le=MAX_STEPS, description="With `parent`: only this step's.")] | None = None,
    limit: Limit = 100,
    after: After | None = None,
) -> Listing[Job]:
    """List unfinished jobs, newest first, and then finished ones, last finished first. Children come failed first."""
    if key is None:
        page = app.jobs.list(state, task, parent=parent, step=step, limit=limit, after=after)
        return Listing(page, page.next)
    try:
        job = app.jobs.get(key=key)
    except UnknownJobError:
        return Listing([])
    matches = state in (None, job.state) and task in (None, job.task) and parent in (None, job.parent_id)
    return Listing([job] if matches else [])


@api.add("GET", "/jobs/{id}")
def get_job(app: Scheduler, id: JobId) -> Job:
    """Read a job, with its result or error."""
    return app.jobs.get(id)


@api.add("GET", "/jobs/{id}/explain")
def explain_job(app: Scheduler, id: JobId) -> Explanation:
    """Say what became of a job, or what it waits for."""
    return app.jobs.explain(id)


@api.add("GET", "/jobs/{id}/steps")
def list_steps(app: Scheduler, id: JobId) -> Listing[Step]:
    """List a workflow's steps. They come in the order in which they began, before the messages not yet received."""
    return Listing(app.jobs.steps(id))


@api.add("POST", "/jobs/{id}/send", {409: "The job has finished, or has been sent the most messages allowed."})
def send_message(app: Scheduler, id: JobId, body: Message) -> Job:
    """Send a message to an unfinished job. It is kept until the job receives it."""
    app.jobs.send(id, body.name, body.value)
    return app.jobs.get(id)


@api.add("POST", "/jobs/{id}/cancel", {409: "The job has completed or failed."})
def cancel_job(app: Scheduler, id: JobId) -> Job:
    """Cancel a job. A running one is stopped by its worker within two seconds."""
    return app.jobs.cancel(id)


@api.add("POST", "/jobs/{id}/retry", {409: "The job has neither failed nor been cancelled."})
def retry_job(app: Scheduler, id: JobId) -> Job:
    """Run a failed or cancelled job again."""
    return app.jobs.retry(id)


@api.add("POST", "/jobs/{id}/reschedule", {409: "The job is not pending."})
def reschedule_job(app: Scheduler, id: JobId, body: Rescheduling) -> Job:
    """Move a pending job. `metadata` is merged into what it has."""
    return app.jobs.reschedule(id, body.run_at, body.metadata)


@api.add("GET", "/jobs/{id}/executions")
def list_executions(app: Scheduler, id: JobId) -> Listing[Execution]:
    """List a job's ended attempts. They come in order, with their logs."""
    return Listing(app.jobs.executions(id))


@api.add("GET", "/jobs/{id}/log")
async def read_log(backend: Backend, id: JobId, follow: bool = False) -> Response:
    """Read what the running or last attempt printed. With `follow`, the text goes on until the job has finished."""
    if not follow:
        return PlainTextResponse(await backend.threads.run(partial(backend.app.jobs.log, id)), headers=HEADERS)
    # Without X-Accel-Buffering, nginx would buffer the stream.
    return StreamingResponse(await follow_log(backend, id), 200, HEADERS | {"x-accel-buffering": "no"}, "text/plain")
