"""Make up for past ticks."""

import sys
from datetime import datetime, tzinfo
from typing import TYPE_CHECKING, Annotated

import typer

from tickwatch_service.cli.output import counted, progress_bar, say, show_json
from tickwatch_service.cli.wiring import FAILED, AsJson, TaskName

if TYPE_CHECKING:
    from tickwatch import Job, Progress, Scheduler
    from tickwatch_service.project import Project

# A dry run lists this many ticks from each end of a longer range.
TICKS_SHOWN = 25


def backfill(
    project: "Project",
    task: TaskName,
    start: Annotated[str, typer.Option("--from", metavar="TIME", help="A date or time in the task's zone, or as 7d.")],
    end: Annotated[str | None, typer.Option("--to", metavar="TIME", help="Included. Default: now.")] = None,
    rerun: Annotated[bool, typer.Option("--rerun", help="Take ticks that have completed, too.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the ticks, and store nothing.")] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Follow the jobs until they have ended.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Backfill a disabled task. It stays so.")] = False,
    as_json: AsJson = False,
) -> None:
    """Queue a job for each past tick that has none.

    With --wait, the exit status is 1 unless all of them complete.
    """
    from tickwatch.clock import to_datetime
    from tickwatch.cron import find_zone
    from tickwatch_service.cli.values import read_range

    app = project.app
    info = app.tasks.get(task)
    zone = find_zone(info.options.timezone)
    first = read_range(start, "--from", zone)[0]
    last = to_datetime(app.queries.now()) if end is None else read_range(end, "--to", zone)[1]
    if dry_run:
        ticks = app.tasks.ticks_to_backfill(task, first, last, rerun, force=force)
        return show_json({"ticks": ticks}) if as_json else _show_ticks(info.name, ticks, zone)
    jobs = app.tasks.backfill(task, first, last, rerun, force=force, progress=_Bar("queued").show)
    app.events.flush()
    if not as_json:
        say(_queued(info.name, jobs, zone) if jobs else _nothing(info.name))
    if jobs and not app.queries.workers():
        say("No worker is running. Start `tickwatch worker`, or work them off with `tickwatch run`.", aside=True)
    jobs = _follow(app, jobs) if wait else jobs
    unsuccessful = sum(job.state != "completed" for job in jobs) if wait else 0
    if as_json:
        show_json({"jobs": jobs})
    elif wait and jobs:
        say(f"{len(jobs) - unsuccessful:,} completed, and {unsuccessful:,} failed or were cancelled.")
    if unsuccessful:
        raise typer.Exit(FAILED)
    return None


class _Bar:
    """Redraws one line on a terminal. Elsewhere it prints a line for each tenth of the work."""

    def __init__(self, noun: str) -> None:
        self._noun = noun
        self._tenths = -1

    def show(self, progress: "Progress") -> None:
        line, tenths = f"{progress_bar(progress)} {self._noun}", int((progress.share or 0) * 10)
        if sys.stderr.isatty():
            print(f"\r{line}", end="\n" * (tenths == 10), file=sys.stderr, flush=True)
        elif tenths > self._tenths:
            say(line, aside=True)
        self._tenths = tenths


def _follow(app: "Scheduler", jobs: list["Job"]) -> list["Job"]:
    """Wait for each job in turn, which is the order in which they start."""
    from tickwatch import Progress

    bar, ended = _Bar("ended"), list["Job"]()
    for job in jobs:
        bar.show(Progress(len(ended), len(jobs)))
        ended.append(app.jobs.wait(job.id))
    if jobs:
        bar.show(Progress(len(jobs), len(jobs)))
    return ended


def _show_ticks(task: str, ticks: list[datetime], zone: tzinfo) -> None:
    hidden = max(0, len(ticks) - 2 * TICKS_SHOWN)
    lines = [_local(tick, zone) for tick in (ticks[:TICKS_SHOWN] + ticks[-TICKS_SHOWN:] if hidden else ticks)]
    if hidden:
        lines.insert(TICKS_SHOWN, f"... and {hidden:,} more, which --json lists ...")
    summary = f"Would queue {counted(len(ticks), 'job')} of {task}. Nothing was stored." if ticks else _nothing(task)
    say("\n".join([*lines, summary]))


def _queued(task: str, jobs: list["Job"], zone: tzinfo) -> str:
    first, last = (_local(job.tick or job.run_at, zone) for job in (jobs[0], jobs[-1]))
    ticks = f"the tick at {first}" if len(jobs) == 1 else f"ticks from {first} to {last}"
    return f"Queued {counted(len(jobs), 'job')} of {task}, for {ticks}."


def _nothing(task: str) -> str:
    return f"Nothing to do: no past tick of {task} in that range needs a job."


def _local(moment: datetime, zone: tzinfo) -> str:
    return f"{moment.astimezone(zone):%Y-%m-%d %H:%M:%S %Z}"
