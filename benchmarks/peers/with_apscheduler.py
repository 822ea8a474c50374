"""APScheduler 3 with its SQLAlchemy job store."""

from datetime import UTC, datetime

from apscheduler.jobstores.sqlalchemy import SQLAlchemyJobStore
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.schedulers.blocking import BlockingScheduler
from sqlalchemy import update

from benchmarks.peers import URL
from benchmarks.stamps import stamp

store = SQLAlchemyJobStore(URL)
settings = {"jobstores": {"default": store}, "job_defaults": {"misfire_grace_time": None}, "timezone": UTC}


def load(count: str, lead: str) -> float:
    """Store hourly schedules that all fall due `lead` seconds after the last is stored, and return that time."""
    scheduler = BackgroundScheduler(**settings)
    scheduler.start(paused=True)
    for n in range(int(count)):
        scheduler.add_job(stamp, "interval", [n], hours=1, next_run_time=datetime.now(UTC))
    # Their own times have passed by then, so this column alone decides when they start.
    due = datetime.now(UTC).timestamp() + float(lead)
    with store.engine.begin() as connection:
        connection.execute(update(store.jobs_t).values(next_run_time=due))
    return due


def work() -> None:
    BlockingScheduler(**settings).start()
