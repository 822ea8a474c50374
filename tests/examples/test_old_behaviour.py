"""What docs/migrating.md says of the defaults that keep Celery's behaviour."""

from tests.support.apps import statuses
from tests.support.waiting import wait_until
from tickwatch import Worker

SOURCE = """
    app.defaults.update({"timeout": None, "retry_on": [], "without_overlapping": False})

    @app.task
    def raises():
        raise OSError

    @app.task
    def crashes():
        if current_job().attempt == 1:
            os._exit(1)

    @app.task(every=0.2)
    def ticks():
        mark("tick")
        until("end")

    def slow():
        mark("slow")
        until("end")

    again, once = app.task(name="again")(slow), app.task(name="once", max_attempts=1)(slow)
"""


def test_ticks_overlap_and_only_a_crash_or_a_shutdown_makes_a_job_run_again(define):
    shop = define(SOURCE)
    app, jobs = shop.app, [task.enqueue() for task in (shop.raises, shop.crashes, shop.again, shop.once)]
    with Worker(app, grace=0):
        for job in jobs[:2]:
            app.jobs.wait(job.id, 30)
        wait_until(lambda: len(shop.marks("tick")) >= 2 and len(shop.marks("slow")) == 2)
    assert [(app.jobs.get(job.id).state, statuses(app, job)) for job in jobs] == [
        ("failed", ["failed"]),
        ("completed", ["lost", "success"]),
        ("pending", ["interrupted"]),
        ("failed", ["interrupted"]),
    ]
