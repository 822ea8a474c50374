"""Put a fleet into a given state through the repository, with no worker running."""

from tickwatch.jobs.outcomes import record
from tickwatch.models import WorkerProfile
from tickwatch.worker.claiming.planner import request_for


def beat(app, worker="w1", **profile):
    """Report a live worker that has all of the app's handlers, unless `profile` says otherwise."""
    usual = {"host": "h", "pid": 1, "queues": [], "handlers": [*app.registry.handlers], "slots": 2, "async_slots": 9}
    app.repository.fleet.heartbeat(worker, WorkerProfile(**usual | profile), False)


def claim(app, limit=100, worker="w1"):
    """Lease up to `limit` due jobs of each lane, and leave them running."""
    claims, handlers = app.repository.claims, app.registry.handlers
    claims.promote()
    lanes = claims.outlook().lanes
    return claims.claim(worker, [request_for(lane, handlers[lane.handler].options, limit) for lane in lanes])


def idle_task(app, name="report", **options):
    task = app.task(name=name, **options)(lambda: None)
    app.tasks.sync()
    return task


def failing_task(app, name="broken", **options):
    def fail():
        raise ValueError("secret words")

    task = app.task(name=name, **options)(fail)
    app.tasks.sync()
    return task


def break_schedule(app, name):
    with app.repository.db.engine.connect() as connection:
        connection.exec_driver_sql(f"UPDATE tickwatch_tasks SET cron = '0 0 31 2 *' WHERE name = '{name}'")


def store_outcomes(app, outcomes):
    """Store outcomes and announce them, as a worker would."""
    record(app.repository, app.events, app.cache, outcomes)
