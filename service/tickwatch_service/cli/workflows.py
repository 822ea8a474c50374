"""Print a workflow's tree, and send it a message."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from tickwatch_service.cli.output import State, brief, duration, local, say, show_json, show_table, to_json
from tickwatch_service.cli.wiring import AsJson, JobId

if TYPE_CHECKING:
    from tickwatch.jobs.tree import TreeRow
    from tickwatch_service.project import Project


def send(
    project: "Project",
    job_id: JobId,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The name that the job gives to flow.receive.")],
    value: Annotated[str, typer.Argument(metavar="VALUE", help="JSON if it reads as JSON, and otherwise text.")],
    as_json: AsJson = False,
) -> None:
    """Send a message to an unfinished job."""
    from tickwatch.jobs.typed import read_value

    jobs, sent = project.app.jobs, read_value(value)
    wait = jobs.get(job_id).wait
    jobs.send(job_id, name, sent)
    job = jobs.get(job_id)
    if as_json:
        return show_json(job)
    say(f"Job {job.id} of {job.task} has been sent {name!r} with the value {brief(to_json(sent))}.")
    # A mistyped name would leave the job waiting.
    if wait and wait.name not in (None, name):
        say(f"It is kept, but the job is waiting for {wait.name!r}.", aside=True)
    return None


def show_tree(rows: Sequence["TreeRow"]) -> None:
    """Times are counted from the start of the first step."""
    first = min((row.started_at for row in rows if row.started_at), default=None)
    show_table(
        ("Step", "State", ">At", ">Took", "Outcome"),
        [
            (
                "  " * row.depth + _title(row),
                State(row.state or ""),
                f"+{duration((row.started_at - first).total_seconds())}" if row.started_at and first else "",
                duration(row.duration) or "",
                _outcome(row),
            )
            for row in rows
        ],
    )


def _title(row: "TreeRow") -> str:
    if row.kind == "more":
        return "…"
    kind = "" if row.kind in ("child", row.name) else f"{row.kind} "
    return f"{kind}{row.name}" + (f" #{row.job_id}" if row.job_id else "")


def _outcome(row: "TreeRow") -> str:
    from tickwatch.jobs.tree import describe_counts

    if row.kind == "more":
        return row.name + (f": jobs list --parent {row.owner} --step {row.step}" if row.step else "")
    parts = [
        row.children and describe_counts(row.children),
        row.args and brief(to_json(row.args)),
        brief(row.error),
        row.result is not None and f"-> {brief(to_json(row.result))}",
        row.caught and "(caught)",
        row.state == "waiting" and row.until and f"until {local(row.until)}",
        row.kind == "message" and "(not received)",
    ]
    return " ".join(part for part in parts if isinstance(part, str) and part)
