"""`create-task`: write a task class, and list it in the config file."""

import json
import keyword
import os
import re
from pathlib import Path
from string import Template
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from tickwatch_service.cli.output import say

if TYPE_CHECKING:
    from tickwatch_service.project import Project

Kind = Literal["simple", "standard", "advanced"]

# A name has at most 50 characters, so that the generated file's lines fit a formatter's 88 columns.
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,49}")
_WORDS = re.compile(r"[A-Z]+(?![a-z])\d*|[A-Za-z][a-z]*\d*|\d+")
_IMPORTED = ("ScheduledTask", "ExecutionError", "TaskOptions", "ClassVar", "None", "True", "False")


def create_task(
    project: "Project",
    name: Annotated[str, typer.Argument(metavar="NAME", help="The task's name, such as send-report.")],
    cron: Annotated[str | None, typer.Option(metavar="EXPR", help="Its schedule. Default: none, on demand.")] = None,
    kind: Annotated[Kind, typer.Option("--type", case_sensitive=False, help="How much to write.")] = "standard",
    package: Annotated[str, typer.Option(metavar="MODULE", help="The package to put it in.")] = "scheduled_tasks",
    register: Annotated[bool, typer.Option("--register", help="Add it to the config file, or make one.")] = False,
) -> None:
    """Write a new task class."""
    from tickwatch import ConfigurationError, ConflictError, Cron
    from tickwatch.config import FILE_NAME

    settings = project.settings
    if not _NAME.fullmatch(name):
        raise ConfigurationError(f"{name!r:.80} cannot be a name. Use a letter, then up to 49 letters, digits, _ or -.")
    if not all(part.isidentifier() and not keyword.iskeyword(part) for part in package.split(".")):
        raise ConfigurationError(f"--package must be an import path, such as myapp.tasks. Got {package!r}.")
    cron = None if cron is None else " ".join(Cron(cron).expr.split())
    for notice in Cron(cron).notices() if cron else ():
        say(f"Note: {notice}", aside=True)
    words = [word.lower() for word in _WORDS.findall(name)]
    module, cls = "_".join(words), "".join(map(str.capitalize, words))
    module, cls = module + "_task" * keyword.iskeyword(module), cls + "Job" * (cls in _IMPORTED)
    path, reference = settings.folder.joinpath(*package.split("."), f"{module}.py"), f"{package}.{module}:{cls}"
    if os.path.lexists(path):
        raise ConflictError(f"{path} exists already, and was left as it is. Choose another name.")
    if register and project.defines_tasks and name in project.app.registry.handlers:
        raise ConflictError(f"There is a task named {name!r} already. Choose another name.")
    config = Path(settings.config or settings.folder / FILE_NAME)
    config_text = _with_registered_task(config, reference) if register else None
    template = Template(Path(__file__).with_name("templates").joinpath(f"{kind}.txt").read_text("utf-8"))
    try:
        _make_package(settings.folder, package)
        with path.open("x", encoding="utf-8") as file:
            file.write(template.substitute(name=name, cls=cls, cron=json.dumps(cron) if cron else None))
        say(f"Wrote {os.path.relpath(path)}")
        if config_text is not None:
            config.write_bytes(config_text.encode())
    except OSError as error:
        raise ConfigurationError(f"Cannot write {error.filename}: {error.strerror}.") from None
    if register:
        say(f"Registered it in {os.path.relpath(config)}. Try it: tickwatch run --task {name}")
    else:
        say(f'To run it, add "{reference}" to registered_tasks in {config.name}, or pass it to app.register().')


def _with_registered_task(path: Path, reference: str) -> str:
    """Return the file's text with a class added to `registered_tasks`, keeping its comments and layout."""
    import tomlkit

    from tickwatch.config import our_table, read_text

    text = read_text(path) if path.exists() else ""
    document = tomlkit.parse(text.replace("\r\n", "\n"))
    table: Any = our_table(document)
    table = document if table is None else table
    key = "registered-tasks" if "registered-tasks" in table else "registered_tasks"
    if not isinstance(table.get(key), list):
        table[key] = tomlkit.item([table[key]] if key in table else []).multiline(True)
    if reference not in table[key]:
        table[key].append(reference)
    return tomlkit.dumps(document).replace("\n", "\r\n" if "\r\n" in text else "\n")


def _make_package(folder: Path, package: str) -> None:
    from tickwatch import ConflictError

    for part in package.split("."):
        folder /= part
        if not folder.is_dir():
            if folder.with_suffix(".py").exists():
                raise ConflictError(f"A new package would hide {folder}.py. Choose another --package.")
            folder.mkdir()
            (folder / "__init__.py").touch()
