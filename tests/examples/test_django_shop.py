"""examples/django_shop, as its README runs it: a real site and a real worker."""

import shutil
import sqlite3
import sys
from collections import Counter
from contextlib import closing
from pathlib import Path

import httpx2
import pytest

from tests.support.nodes import Node, run_cli
from tests.support.ports import HOST, free_port
from tests.support.sentry import SentryServer
from tests.support.waiting import wait_until
from tickwatch import Scheduler

MANAGE = (sys.executable, "manage.py")


@pytest.fixture
def folder(tmp_path):
    example = Path(__file__).parents[2] / "examples/django_shop"
    return shutil.copytree(example, tmp_path / "shop", ignore=shutil.ignore_patterns("*.db*", "mail", "__pycache__"))


def manage(folder, *args):
    done = run_cli(folder, *args, command=MANAGE, env={"SENTRY_DSN": None})
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stderr


def test_the_shops_own_tests_pass_and_touch_no_real_database(folder):
    assert "Ran 4 tests" in manage(folder, "test")
    assert list(folder.rglob("*.db")) == []


def test_the_shop_does_on_a_worker_what_it_did_on_celery(folder):
    def rows(query):
        with closing(sqlite3.connect(folder / "shop.db")) as database:
            return database.execute(query).fetchall()

    manage(folder, "migrate")
    address = f"{HOST}:{free_port()}"
    with (
        SentryServer() as sentry,
        Node(folder, "tickwatch", "serve", command=MANAGE, env={"SENTRY_DSN": sentry.dsn}) as worker,
        Node(folder, "runserver", "--noreload", address, command=MANAGE, env={"SENTRY_DSN": None}),
        httpx2.Client(base_url=f"http://{address}", trust_env=False, timeout=30) as site,
        closing(Scheduler(f"sqlite:///{folder}/shop.db")) as app,
    ):
        worker.wait_ready()
        wait_until(lambda: is_up(site))
        for tenant, card in [("a", "good"), ("a", "busy"), ("b", "flaky"), ("b", "declined"), ("a", "slow")]:
            site.post("/orders", data={"tenant": tenant, "card": card, "email": "x@example.com", "amount": "10.50"})
        exports = [site.post("/tenants/1/exports").json()["job"] for _ in range(2)]
        first = f"/tenants/1/exports/{exports[0]}"
        wait_until(lambda: site.get(first).json() == {"state": "running", "done": 2, "result": None}, 30, worker.output)
        assert app.jobs.explain(exports[1]).waiting_for == "key"
        assert site.get(f"/tenants/2/exports/{exports[0]}").status_code == 404
        assert [app.jobs.result(job, 30) for job in exports] == [{"exported": 2, "left": 1}, {"exported": 0, "left": 1}]

        wait_until(lambda: len(app.jobs.list("completed", "send_receipt")) == 4, 30, worker.output)
        assert app.jobs.result(app.tasks.run_now("nightly_statement").id, 30) == 1
        assert app.tasks.get("nightly_statement").options.timezone == "Europe/Berlin"
        assert app.jobs.list("completed", "drop_abandoned")
        assert worker.stop() == 0
        assert "afresh" not in worker.output()

    assert [state for [state] in rows("SELECT state FROM shop_order")] == ["paid", "paid", "paid", "unpaid", "paid"]
    assert rows("SELECT total FROM shop_statement") == [(42,)]
    assert sum(file.read_text().count("Subject: Your receipt") for file in (folder / "mail").iterdir()) == 4
    audit = Counter(rows("SELECT task, what FROM shop_auditentry"))
    for task, attempts in {"charge": 6, "send_receipt": 5, "refresh_revenue": 4, "tenant_total": 2}.items():
        assert audit[task, "started"] == audit[task, "ended"] == attempts
    assert sorted((event["transaction"], event["exception"]["values"][-1]["type"]) for event in sentry.events()) == [
        ("charge", "Declined"),
        ("send_receipt", "ConnectionError"),
    ]


def is_up(site):
    try:
        return site.get("/orders").status_code == 405
    except httpx2.TransportError:
        return False
