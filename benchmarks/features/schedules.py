"""Backfills, the timeline, changes to tasks, and crontabs."""

from contextlib import closing
from datetime import UTC, datetime, timedelta
from itertools import count

from benchmarks.features.app import app, item
from benchmarks.features.operations import Operation
from benchmarks.seeding import add_schedules, add_week
from tickwatch import Scheduler


def schedules(site, sized):
    # An hourly schedule whose next tick is half an hour away, so that none falls in the run.
    tick = (datetime.now(UTC) - timedelta(minutes=30)).replace(second=0, microsecond=0)
    hourly = f"{tick.minute} * * * *"
    yield from _backfills(site, sized(1_000), hourly, tick)
    yield from _timeline(site, sized(100))
    yield from _tasks(site, sized(1_000), hourly)
    yield from _crontab(site, sized(50), hourly)


def _backfills(site, ticks, hourly, tick):
    get, post, command = site.get, site.post, site.command
    names, size, start = (f"report-{n}" for n in count()), f"{ticks:,} ticks", tick - timedelta(hours=ticks - 1)
    first, last = (f"{moment:%Y-%m-%dT%H:%M:%S}Z" for moment in (start, tick))
    page = f"/task/backfill?name={{0}}&start={first}&end={last}"

    def new_task():
        return app.tasks.add(next(names), item, {"n": 0}, cron=hourly).name

    yield Operation(
        "Backfill, dry run",
        size,
        subject=new_task,
        python=lambda task: len(app.tasks.ticks_to_backfill(task, start, tick)),
        rest=post("/api/tasks/{0}/backfill", start=first, end=last, dry_run=True),
        cli=command(f"backfill {{0}} --from {first} --dry-run"),
        console=get(page),
        shows=f'^{ticks}$|"{first}".*"{last}"|queue {ticks:,} jobs|Backfill {ticks:,} ticks',
    )
    yield Operation(
        "Backfill",
        size,
        subject=new_task,
        python=lambda task: app.tasks.backfill(task, start, tick),
        rest=post("/api/tasks/{0}/backfill", start=first, end=last),
        cli=command(f"backfill {{0}} --from {first}"),
        console=site.confirm(page),
        check=lambda task: not app.tasks.ticks_to_backfill(task, start, tick),
    )
    backfilled = app.jobs.list(limit=1)[0].task
    site.place.analyse()
    yield Operation(
        "Explain a tick that is being made up for",
        size,
        subject=lambda: backfilled,
        python=app.tasks.explain,
        rest=get("/api/tasks/{0}/explain"),
        cli=command("why {0}"),
        console=get("/task?name={0}"),
        shows="was made up for by job",
    )


def _timeline(site, tasks):
    add_schedules(tasks, lead=86400)
    add_week(tasks)
    site.place.analyse()
    for window in ("6h", "7d"):
        page = site.get(f"/timeline?window={window}")
        yield Operation("The timeline, of 6 hours or a week", f"{tasks:,} busy tasks", console=page, shows="customer-0")


def _tasks(site, size, hourly):
    rounds = count()
    yield Operation(
        "`add_many`",
        f"{size:,} tasks",
        subject=lambda: [f"digest-{next(rounds)}" for _ in range(size)],
        python=lambda names: app.tasks.add_many(
            {"name": name, "handler": item, "args": {"n": 0}, "cron": hourly} for name in names
        ),
        check=lambda names: app.tasks.get(names[-1]).options.cron == hourly,
    )

    def deploy(name, jobs=0, **options):
        """Store one task, as a program other than the node's would."""
        with closing(Scheduler(site.place.url)) as other:
            task = other.task(name=name, **options)(item.__wrapped__)
            other.tasks.sync()
            if jobs:
                task.enqueue_many({"n": n} for n in range(jobs // 2))
                other.jobs.cancel_all(other.jobs.select("pending", name))
                task.enqueue_many({"n": n} for n in range(jobs // 2))
        return name

    def has_all_jobs(task):
        return sum(len(app.jobs.select(state, task).ids) for state in ("pending", "cancelled")) == size

    yield Operation(
        "Rename a task by `aliases`",
        f"{size:,} jobs, half ended",
        subject=lambda: deploy(f"old-{next(rounds)}", size),
        python=lambda old: deploy(f"{old}-renamed", aliases=[old]),
        check=lambda old: has_all_jobs(f"{old}-renamed"),
    )
    yield Operation(
        "Retire a task",
        f"{size:,} other tasks",
        subject=lambda: deploy(f"old-{next(rounds)}"),
        python=app.tasks.retire,
        cli=site.command("retire {0}"),
        check=lambda task: app.tasks.get(task).retired,
    )


def _crontab(site, lines, hourly):
    path, size, edits = site.place.folder / "crontab", f"{lines:,} lines", count()
    store = site.command(f"run --dispatch-only --crontab {path}")

    def edit():
        """Write the crontab with a first line that it has not had before, and return that line's task."""
        scripts = [f"new{next(edits)}.py", *(f"line{n}.py" for n in range(1, lines))]
        path.write_text("".join(f"{hourly} cd /srv && python3 {script} >> log 2>&1\n" for script in scripts))
        return scripts[0]

    store(edit())
    yield Operation("Store an edited crontab", size, edit, cli=store, check=lambda name: app.tasks.get(name).origin)
    yield Operation(
        "List a crontab's tasks, which the CLI previews whole",
        size,
        python=lambda _: app.tasks.page(search="line"),
        rest=site.get("/api/tasks?search=line"),
        cli=site.command(f"list --crontab {path}"),
        console=site.get("/tasks?search=line"),
        shows=r"line1\.py",
    )
