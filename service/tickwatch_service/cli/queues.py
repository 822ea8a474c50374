"""List, pause and resume queues."""

from typing import TYPE_CHECKING, Annotated

import typer

from tickwatch_service.cli.output import local, say, show_json, show_table
from tickwatch_service.cli.wiring import AsJson

if TYPE_CHECKING:
    from tickwatch_service.project import Project

QueueName = Annotated[str, typer.Argument(metavar="QUEUE", help="The queue's name.")]


def list_queues(project: "Project", as_json: AsJson = False) -> None:
    """List the queues, with their unfinished jobs."""
    queues = project.app.queues.list()
    if as_json:
        return show_json(queues)
    if not queues:
        return say("No task or job uses a queue.")
    return show_table(
        ("Queue", "State", ">Running", ">Due", ">On a key", ">Later", ">Parked"),
        [
            (
                q.name,
                f"paused since {local(q.paused_at)}" if q.paused else "active",
                q.running,
                q.due,
                q.held,
                q.scheduled,
                q.parked,
            )
            for q in queues
        ],
    )


def pause(project: "Project", queue: QueueName) -> None:
    """Have no worker start a queue's jobs."""
    from tickwatch.errors import did_you_mean

    queues = project.app.queues
    known = [each.name for each in queues.list()]
    queues.pause(queue)
    say(f"Queue {queue} is paused: it accepts jobs and starts none. Running jobs go on.")
    # A mistyped name would leave the real queue running during an incident.
    if queue not in known:
        say(f"No task or job uses this queue at present.{did_you_mean(queue, known)}", aside=True)


def resume(project: "Project", queue: QueueName) -> None:
    """Let workers start a paused queue's jobs again."""
    was_paused = queue in project.app.queries.jobs.paused_queues()
    project.app.queues.resume(queue)
    say(f"Queue {queue} is resumed." if was_paused else f"Queue {queue} was not paused.")
