"""Flow control, queues and changes to many jobs, beside a backlog."""

from itertools import count

from benchmarks.features.app import app, export, item, reindex, sync
from benchmarks.features.operations import Operation
from tickwatch import Worker

RULES = {"unique": "doc", "debounce": 3600, "expires": 3600, "concurrency_key": "tenant:0"}
RULES_AS_FLAGS = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in RULES.items())


def jobs(site, sized):
    waiting, batch = sized(10_000), sized(1_000)
    exported = export.enqueue(waiting).id
    # Half of the backlog waits for one key, and the other half is spread over many.
    sync.using(queue="tenants").enqueue_many({"tenant": n % 2 and n % 5000} for n in range(waiting))
    Worker(app, queues=[export.options.queue]).execute()
    last = sync.using(queue="tenants").enqueue(0).id
    site.place.analyse()
    yield from _beside_a_backlog(site, f"{waiting:,} jobs waiting", exported, last)
    yield from _batches(batch)
    for verb, state, other in (("cancel", "pending", "cancelled"), ("retry", "cancelled", "pending")):
        yield _change_all(site, batch, verb, state, other)


def _beside_a_backlog(site, size, exported, last):
    get, post, submit, command = site.get, site.post, site.submit, site.command
    twin = reindex.using(**RULES).enqueue(0, 0).id
    yield Operation(
        "Enqueue with `unique`, `debounce`, `expires` and `concurrency_key`",
        size,
        subject=lambda: reindex.using(**RULES).enqueue(0, 0),
        python=lambda _: reindex.using(**RULES).enqueue(0, 1),
        rest=post("/api/jobs", task="reindex", args={"doc": 0, "version": 1}, **RULES),
        cli=command(f"enqueue reindex doc=0 version=1 {RULES_AS_FLAGS}"),
        check=lambda _: app.jobs.get(twin).args["version"] == 1,
    )
    yield Operation(
        "Read a job's result and progress",
        size,
        subject=lambda: exported,
        python=lambda job: (app.jobs.result(job), app.jobs.get(job).progress),
        rest=get("/api/jobs/{0}"),
        cli=command("jobs show {0}"),
        console=get("/jobs/{0}"),
        shows=r"exported \d+ rows",
    )
    yield Operation(
        "Explain a job that waits for its key",
        size,
        subject=lambda: last,
        python=app.jobs.explain,
        rest=get("/api/jobs/{0}/explain"),
        cli=command("why --job {0}"),
        console=get("/jobs/{0}"),
        shows="for its concurrency key",
    )
    yield Operation(
        "List the queues, as the console's overview does",
        size,
        python=lambda _: app.queues.list(),
        rest=get("/api/queues"),
        cli=command("queues list"),
        console=get("/"),
        shows="tenants",
    )
    for verb, undo in (("pause", app.queues.resume), ("resume", app.queues.pause)):
        yield Operation(
            "Pause or resume a queue",
            size,
            subject=lambda undo=undo: undo("tenants") or "tenants",
            python=getattr(app.queues, verb),
            rest=post(f"/api/queues/{{0}}/{verb}"),
            cli=command(f"queues {verb} {{0}}"),
            console=submit(f"/queue/{verb}?name={{0}}"),
            check=lambda queue, verb=verb: (queue in app.queries.jobs.paused_queues()) == (verb == "pause"),
        )


def _batches(batch):
    rounds, size = count(2), f"{batch:,} jobs"
    yield Operation(
        "`enqueue_many` with a `key` and a `concurrency_key` each",
        size,
        subject=lambda: [f"order:{next(rounds)}" for _ in range(batch)],
        python=lambda keys: sync.enqueue_many(({"tenant": n} for n in range(batch)), keys=keys),
        check=lambda keys: app.jobs.get(key=keys[-1]).concurrency_key == f"tenant:{batch - 1}",
    )
    twins = reindex.enqueue_many({"doc": n, "version": 0} for n in range(batch))
    yield Operation(
        "`enqueue_many` that debounces a waiting job each",
        size,
        subject=lambda: next(rounds),
        python=lambda version: reindex.enqueue_many({"doc": n, "version": version} for n in range(batch)),
        check=lambda version: app.jobs.get(twins[-1].id).args["version"] == version,
    )


def _change_all(site, batch, verb, state, other):
    def subject():
        if not app.jobs.list(task="item", limit=1):
            item.enqueue_many({"n": n} for n in range(batch))
        undo = app.jobs.retry_all if verb == "cancel" else app.jobs.cancel_all
        undo(app.jobs.select(other, "item"))

    return Operation(
        f"{verb.capitalize()} all of a task's jobs",
        f"{batch:,} jobs",
        subject=subject,
        python=lambda _: getattr(app.jobs, f"{verb}_all")(app.jobs.select(state, "item")),
        rest=site.post(f"/api/jobs/{verb}", state=state, task="item"),
        cli=site.command(f"jobs {verb}-all --state {state} --task item --yes"),
        console=site.confirm(f"/jobs/all?state={state}&task=item"),
        check=lambda _: len(app.jobs.select(other, "item").ids) == batch,
    )
