"""The tasks that the operations act on. They are on the same app as the others."""

from benchmarks.app import app
from tickwatch import Fail, current_job, flow

# The worker that sets a scene leaves this queue alone.
UNSERVED = "unserved"


@app.task
def item(n: int) -> int:
    if n % 1000 == 1:
        raise Fail("one in a thousand fails")
    return n


@app.task(concurrency_key="tenant:{tenant}")
def sync(tenant: int) -> None: ...


@app.task(unique="doc:{doc}", debounce=3600)
def reindex(doc: int, version: int) -> None: ...


@app.task
def export(rows: int) -> str:
    for done in range(rows):
        current_job().progress(done + 1, rows)
    return f"exported {rows} rows"


@app.task
def wide(children: int, queue: str) -> None:
    item.using(queue=queue).map(({"n": n} for n in range(children)), errors="return")
    flow.receive("approved")


@app.task
def long(steps: int) -> None:
    for n in range(1, steps + 1):
        flow.step(f"part-{n}", str, n)
    flow.receive("approved")
