"""Turn a function into a command: add the flags of its settings, hand it the project, and report its errors."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext, redirect_stderr, redirect_stdout
from functools import cache
from io import StringIO
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tickwatch_service.settings import SETTINGS, Section, flags_of

if TYPE_CHECKING:
    from tickwatch_service.project import Project

FAILED, BAD_INPUT, NO_DATABASE = 1, 2, 3

# Settings become parameters with this prefix, so that none collides with a command's own, such as --limit.
_PREFIX = "setting_"


def command(function: Callable[..., None], *sections: Section, daemon: bool = False) -> Callable[..., None]:
    """Wrap a function that takes the `Project` and then its own arguments. A `daemon` exits with 0 on a stop signal."""

    def run(context: typer.Context, **given: Any) -> None:
        from tickwatch import errors
        from tickwatch.runtime.signals import exit_on_signal, unblock_signals
        from tickwatch_service.cli.output import complain, only_json

        if daemon:
            exit_on_signal(0)
        unblock_signals()
        try:
            with only_json() if given.get("as_json") else nullcontext(), open_project(context) as project:
                function(project, **{each.name: given[each.name] for each in own})
        except errors.TaskSchedulerError as error:
            complain(str(error))
            if isinstance(error, errors.StorageError):
                raise typer.Exit(NO_DATABASE) from None
            raise typer.Exit(BAD_INPUT if isinstance(error, ValueError | LookupError) else FAILED) from None

    own = list(inspect.signature(function).parameters.values())[1:]
    run.__doc__ = function.__doc__
    return with_flags(run, own, sections)


def with_flags(function: Any, own: Iterable[inspect.Parameter], sections: Iterable[Section]) -> Callable[..., None]:
    """Give a function the signature from which Typer builds a command."""
    context = inspect.Parameter("context", inspect.Parameter.POSITIONAL_OR_KEYWORD, annotation=typer.Context)
    flags = [_flag(name) for section in sections for name, each in SETTINGS.items() if each.section == section]
    parameters = [context, *own, *flags]
    function.__signature__ = inspect.Signature(parameters)
    function.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return function  # type: ignore[no-any-return]


def open_project(context: typer.Context) -> "Project":
    from tickwatch.runtime.log_setup import configure_logging, logger
    from tickwatch_service.project import Project
    from tickwatch_service.sources import mistyped_variables, resolve_settings

    settings = resolve_settings(_given(context.find_root().params) | _given(context.params))
    configure_logging(settings.log_level, settings.log_format == "json")
    for warning in mistyped_variables():
        logger.warning("%s", warning)
    return Project(settings)


def complete_task(context: typer.Context, incomplete: str) -> list[str]:
    from tickwatch.runtime.signals import unblock_signals

    unblock_signals()
    try:
        with redirect_stdout(StringIO()), redirect_stderr(StringIO()), open_project(context) as project:
            names = [task.name for task in project.app.tasks.page(1000, search=incomplete or None)]
    except Exception:
        # Anything printed now would land in the middle of the user's command line.
        return []
    return [name for name in names if name.startswith(incomplete)]


@cache
def _flag(name: str) -> inspect.Parameter:
    setting = SETTINGS[name]
    kind: Any = {"value": str, "duration": str, "switch": bool}.get(setting.kind, list[str])
    option = typer.Option(*flags_of(name), metavar=setting.metavar or None, help=setting.help, show_default=False)
    annotation = Annotated[kind | None, option]
    return inspect.Parameter(_PREFIX + name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _given(parameters: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name.removeprefix(_PREFIX): value
        for name, value in parameters.items()
        if name.startswith(_PREFIX) and value not in (None, False, (), [])
    }


AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
TaskName = Annotated[str, typer.Argument(metavar="TASK", help="A task's name or id.", autocompletion=complete_task)]
Limit = Annotated[int, typer.Option("--limit", "-n", metavar="N", help="The most rows to show.")]
TaskFilter = Annotated[
    str | None, typer.Option("--task", metavar="TASK", help="Only this task's.", autocompletion=complete_task)
]
JobId = Annotated[int, typer.Argument(metavar="ID", help="The job's id.")]
