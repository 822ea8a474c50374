import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from tests.support.nodes import Node
from tests.support.receiver import Receiver

JOBS = """
    from tickwatch_service.django import DjangoScheduler

    app = DjangoScheduler()
    app.setup("mysite.settings")
"""
MODELS = """
    from django.db import models

    class Order(models.Model):
        pass
"""
# As a project's signals do, this imports the tasks while Django is still loading.
APPS = """
    from django.apps import AppConfig

    class Shop(AppConfig):
        name = "shop"

        def ready(self):
            import shop.tasks
"""
TASKS = """
    import os
    from opentelemetry import trace
    from mysite.jobs import app
    from shop.models import Order

    def facts(orders):
        return {"orders": orders, "child": os.getpid(), "traced": trace.get_current_span().get_span_context().is_valid}

    @app.task(max_attempts=1)
    def count():
        return facts(Order.objects.count())

    @app.task(max_attempts=1)
    async def acount():
        return facts(await Order.objects.acount())
"""
VIEW = """
import contextlib, os, django
os.environ["DJANGO_SETTINGS_MODULE"] = "mysite.settings"
django.setup()
from django.db import connection, transaction
from shop.models import Order
from shop.tasks import count

with connection.schema_editor() as editor:
    editor.create_model(Order)
for fails in (True, False):
    with contextlib.suppress(KeyError), transaction.atomic():
        Order.objects.create()
        transaction.on_commit(count.enqueue)
        if fails:
            raise KeyError
"""


@pytest.mark.parametrize("traced", [False, True])
def test_a_django_projects_jobs_use_the_orm_and_outlive_its_connections(terminal, postgres, postgres_url, traced):
    url = urlsplit(postgres_url)
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": url.path[1:], "CONN_MAX_AGE": None}
    database |= {"USER": url.username, "PASSWORD": url.password, "HOST": url.hostname, "PORT": url.port}
    terminal.write("mysite/settings.py", f"INSTALLED_APPS = ['shop']\nDATABASES = {{'default': {database}}}")
    for name, text in {"mysite/jobs": JOBS, "shop/models": MODELS, "shop/apps": APPS, "shop/tasks": TASKS}.items():
        terminal.write(f"{name}.py", text)
    terminal.write("tickwatch.toml", 'app = "mysite.jobs"\nconcurrency = 1\ndatabase_url = "sqlite:///tickwatch.db"')
    terminal.write("plain/tickwatch.toml", 'database_url = "sqlite:///../tickwatch.db"')
    subprocess.run([sys.executable, "-c", VIEW], cwd=terminal.folder, check=True)

    def results():
        return [terminal.json("enqueue", task, "--wait", cwd="plain")["result"] for task in ("count", "acount")]

    assert len(terminal.json("jobs", "list", cwd="plain")["jobs"]) == 1
    with (
        Receiver() as collector,
        Node(terminal.folder, "worker", env={"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url if traced else None}) as node,
    ):
        node.wait_ready()
        before = results()
        postgres.execute(f"SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE datname='{url.path[1:]}'")
        assert results() == before
    assert [(each["orders"], each["traced"]) for each in before] == [(1, traced)] * 2
