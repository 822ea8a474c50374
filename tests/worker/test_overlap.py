from datetime import UTC, datetime, timedelta
from itertools import pairwise

from tests.support.waiting import wait_until
from tickwatch import Worker
from tickwatch.repository.records import NewJob

TASKS = """
@app.task(every=1, on_overlap="replace", timeout=None)
def endless():
    mark("endless", current_job().id)
    until("never")

@app.task(every=1, aliases=["former"])
def brief():
    began = time.time()
    time.sleep(0.05)
    mark("brief", began, time.time())
"""


def test_a_real_run_is_replaced_beside_a_backfill_and_jobs_of_a_former_name(define):
    module = define(TASKS)
    app, now = module.app, datetime.now(UTC).replace(microsecond=0)
    jobs = app.tasks.backfill("brief", now - timedelta(seconds=39), now - timedelta(seconds=20))
    Worker(app).start()
    assert app.jobs.wait(jobs[-1].id, timeout=60).state == "completed"
    spans = sorted((float(began), float(ended)) for _, began, ended in module.marks("brief"))
    assert all(before[1] <= after[0] for before, after in pairwise(spans))

    wait_until(lambda: len(module.marks("endless")) >= 2)
    first = app.jobs.get(int(module.marks("endless")[0][1]))
    assert (first.state, first.error.type) == ("cancelled", "Replaced")
    assert "took its place" in app.jobs.explain(first.id).summary

    late = app.repository.intake.add(NewJob(task="former", handler="former", queue="scheduler")).ids[0]
    assert app.jobs.wait(late, timeout=30).task == "brief"
