"""Reading and changing a large workflow."""

from itertools import count

from benchmarks.features.app import UNSERVED, app, item, long, wide
from benchmarks.features.operations import Operation
from tickwatch import Worker


def workflows(site, sized):
    get, post, submit, command = site.get, site.post, site.submit, site.command
    children, steps, queue = sized(1_000), sized(100), item.options.queue
    ended, waiting = (wide.enqueue(children, name).id for name in (queue, UNSERVED))
    stepped, size = long.enqueue(steps).id, f"{children:,} children"
    Worker(app, queues=[queue]).execute()
    site.place.analyse()

    for name, job, amount, shows in (
        ("Show a workflow's map", ended, size, rf"of {children:,} completed|total\W+{children}\b"),
        ("Show a workflow's steps", stepped, f"{steps:,} steps", f"part-{steps}"),
    ):
        yield Operation(
            name,
            amount,
            subject=lambda job=job: job,
            python=app.jobs.tree,
            rest=get("/api/jobs/{0}/steps"),
            cli=command("jobs show {0}"),
            console=get("/jobs/{0}"),
            shows=shows,
        )
    yield Operation(
        "List a page of children",
        size,
        subject=lambda: ended,
        python=lambda job: app.jobs.list(parent=job),
        rest=get("/api/jobs?parent={0}"),
        cli=command("jobs list --parent {0}"),
        console=get("/jobs/{0}/children"),
        shows="thousand",
    )
    sent = count(1)
    yield Operation(
        "Send a message",
        size,
        subject=lambda: ended,
        python=lambda job: app.jobs.send(job, "note", True),
        rest=post("/api/jobs/{0}/send", name="note", value=True),
        cli=command("jobs send {0} note true"),
        console=submit("/jobs/{0}/send", name="note", value="true"),
        check=lambda job: sum(step.kind == "message" for step in app.jobs.steps(job)) == next(sent),
    )
    for verb, state in (("cancel", "cancelled"), ("retry", "pending")):
        yield _change(site, waiting, children, verb, state)


def _change(site, job, children, verb, state):
    def subject():
        if app.jobs.get(job).state == state:
            (app.jobs.retry if verb == "cancel" else app.jobs.cancel)(job)
        return job

    return Operation(
        f"{verb.capitalize()} a workflow",
        f"{children:,} children",
        subject=subject,
        python=getattr(app.jobs, verb),
        rest=site.post(f"/api/jobs/{{0}}/{verb}"),
        cli=site.command(f"jobs {verb} {{0}}"),
        console=site.submit(f"/jobs/{{0}}/{verb}"),
        check=lambda job: getattr(app.jobs.steps(job)[0].children, state) == children,
    )
