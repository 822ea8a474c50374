"""Run a task from the console: once however often the button is pressed, and with the arguments that it needs."""

from starlette.responses import Response

from tickwatch.errors import ConflictError, InvalidArgumentError
from tickwatch.jobs.codec import Codec
from tickwatch.jobs.typed import read_typed
from tickwatch.models import TaskInfo
from tickwatch_dashboards.console.visit import Visit

_FIELD = "args."


def codec_to_ask_for(visit: Visit, task: TaskInfo) -> Codec | None:
    """Return the handler's codec if the task lacks arguments that the handler requires."""
    handler = visit.app.registry.handlers.get(task.handler)
    return handler.codec if handler and handler.codec.required - task.args.keys() else None


def run_now(visit: Visit) -> Response:
    app, task = visit.app, visit.app.tasks.get(visit.task_id())
    key = f"console-{once}" if (once := visit.form.get("once")) else None
    if (codec := codec_to_ask_for(visit, task)) is None:
        job = app.tasks.run_now(task.id, force=visit.text("force") is not None, key=key)
        return visit.redirect(f"/jobs/{job.id}", done="queued")
    if task.retired:
        raise ConflictError(f"Task {task.name!r} is retired: the code no longer defines it.")
    typed = {name: visit.form.get(_FIELD + name, "") for name in codec.named}
    problem = None
    if "asked" in visit.form:
        try:
            arguments = read_typed({name: text for name, text in typed.items() if text}, codec)
            return visit.redirect(f"/jobs/{app.jobs.submit(task.name, arguments, key=key)[0].id}", done="queued")
        except InvalidArgumentError as error:
            problem = error
    required = codec.required - task.args.keys()
    response = visit.page("run", task=task, typed=typed, required=required, prefix=_FIELD, problem=problem)
    response.status_code = 400 if problem else 200
    return response
