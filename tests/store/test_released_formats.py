"""Databases that a release wrote must open whole in every later one.

Each file in released/ is the database's own SQL dump after `populate`, without comments or session settings. When a
new schema version is released, add its dumps beside them and leave these as they are.
"""

import re
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.support.schemas import RELEASED, restore, structure
from tickwatch import Scheduler
from tickwatch.models import MAX_PRIORITY
from tickwatch.repository.records import ClaimRequest
from tickwatch.store import SqlRepository
from tickwatch.store.schema import VERSION
from tickwatch.testing import Clock, run_jobs

START = datetime(2027, 1, 4, 8, tzinfo=UTC)
DUMPS = sorted(RELEASED.glob("*.sql"))


def shop(url, now):
    app, clock = Scheduler(url), Clock(now)
    app.configure(clock=clock)

    @app.task(cron="0 * * * *", timezone="Europe/Berlin", rate_limit="100/h")
    def report(customer: int = 0):
        return {"customer": customer, "text": "Grüße"}

    @app.task(max_attempts=2, retry_delay=86400)
    def charge(cents: int):
        if clock.now < START + timedelta(days=1):
            raise ConnectionError(111, "bank unreachable")

    return app, clock


def populate(url):
    app, clock = shop(url, START)
    app.tasks.add("customer-7", "report", {"customer": 7}, every=600, timeout=5)
    app.tasks.disable("customer-7")
    app.enqueue("charge", {"cents": 2**63 + 1}, key="order-1", metadata={"source": "shop"})
    app.jobs.cancel(app.enqueue("report", key="cancelled").id)
    app.enqueue("report", run_at=START + timedelta(days=1), key="dated")
    clock.advance("190m")
    run_jobs(app)
    app.enqueue("charge", {"cents": 1}, key="running")
    app.repository.claims.claim(
        "gone", [ClaimRequest(handler="charge", queue="scheduler", limit=1, max_attempts=2, max_priority=MAX_PRIORITY)]
    )
    app.repository.notes.write("kept", "value", None)
    app.close()


def test_each_released_version_has_a_dump_from_each_database():
    sections = (Path(__file__).parents[2] / "CHANGELOG.md").read_text().split("\n## ")
    released = "".join(section for section in sections if not section.startswith("Unreleased"))
    versions = {*range(1, VERSION), *map(int, re.findall(r"schema\s+version\s+(\d+)", released))}
    wanted = {f"{kind}-{version}" for kind in ("sqlite", "postgres", "mariadb") for version in versions}
    assert wanted <= {dump.stem for dump in DUMPS}


@pytest.mark.parametrize("dump", DUMPS, ids=lambda dump: dump.stem)
def test_a_released_database_opens_whole_and_goes_on(request, dump):
    kind, version = dump.stem.split("-")
    url = restore(request.getfixturevalue(f"{kind}_url"), version)
    for prefix in ("tickwatch_", "fresh_"):
        with closing(SqlRepository(url, table_prefix=prefix)) as repository:
            assert repository.migrate() == VERSION
    assert structure(url) == structure(url, "fresh_")
    app, clock = shop(url, START + timedelta(minutes=191))

    stored = app.tasks.get("customer-7")
    assert (stored.enabled, stored.args, stored.options.every, stored.options.timeout) == (
        False,
        {"customer": 7},
        600,
        5,
    )
    assert [(skip.reason, skip.count) for skip in app.tasks.skips("report")] == [("missed", 2)]
    [run] = app.tasks.history("report")
    assert (run.tick, app.jobs.get(run.job_id).result["text"]) == (START + timedelta(hours=3), "Grüße")
    hours = app.queries.history.hours(["report", "charge"], 0, clock())
    assert sorted((each.task, each.executions, each.failures, each.skip_minutes > 0) for each in hours) == [
        ("charge", 1, 1, False),
        ("report", 0, 0, True),
        ("report", 1, 0, False),
    ]
    order = app.jobs.get(key="order-1")
    assert (order.args, order.metadata, order.error.code) == ({"cents": 2**63 + 1}, {"source": "shop"}, 111)
    keys = ("order-1", "cancelled", "dated", "running")
    assert [app.jobs.get(key=key).state for key in keys] == ["pending", "cancelled", "pending", "running"]
    assert (app.tasks.stats("charge").failures, app.repository.notes.read("")[0].value) == (1, "value")
    assert app.repository.leases.until_expiry() < 0

    clock.advance("1d")
    assert sorted((job.key or "tick", job.state) for job in run_jobs(app)) == [
        ("dated", "completed"),
        ("order-1", "completed"),
        ("tick", "completed"),
    ]
    app.close()
