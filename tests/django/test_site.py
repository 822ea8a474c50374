import json
import re
from pathlib import Path

import pytest

TASKS = """
    import os
    from django.db import models, transaction
    from django.template import Context, Engine
    from django.utils import timezone, translation
    from mysite.jobs import app
    from shop.models import Order

    # Opens a connection during the import.
    Order.objects.exists()
    IMPORTED_IN = os.getpid()

    class Size(models.TextChoices):
        LARGE = "L"

    def seen():
        before = [translation.get_language(), timezone.get_current_timezone_name(), IMPORTED_IN != os.getpid()]
        translation.activate("fr")
        timezone.activate("Asia/Tokyo")
        return before

    @app.task
    def plain():
        return [*seen(), Order.objects.count()]

    @app.task
    async def awaited():
        return [*seen(), await Order.objects.acount()]

    @app.task
    def mail(size: str, body: str, chosen: Size, loose):
        return [size, body, chosen is Size.LARGE, loose]

    @app.task(cron="0 8 * * *")
    def report():
        with transaction.atomic():
            mail.enqueue("", "undone", Size.LARGE, None)
            transaction.set_rollback(True)
"""
URLS = """
    from django.http import HttpResponse
    from django.urls import path
    from shop.tasks import count

    def order(request):
        job = count.enqueue()
        assert "fail" not in request.GET
        return HttpResponse(job.id)

    urlpatterns = [path("order/", order)]
"""


@pytest.mark.parametrize("server", ["sqlite", "postgres"])
def test_a_worker_shares_the_import_and_each_job_starts_with_the_default_language_and_zone(site, request, server):
    options = {"pool": {"min_size": 1}} if server == "postgres" else {}
    site.use(request.getfixturevalue(f"{server}_url"), more="LANGUAGE_CODE = 'de'", OPTIONS=options)
    site.script("")
    site.write("shop/tasks.py", TASKS)
    (site.folder / "tickwatch.toml").unlink()
    with site.node("worker", "--concurrency", 1) as node:
        site.script("""
            with transaction.atomic():
                Order.objects.create()
                jobs = [task.enqueue() for task in (plain, plain, awaited, awaited)]
            for job in jobs:
                assert app.jobs.result(job.id, timeout=60) == ["de", "Europe/Berlin", True, 1]
            body = Engine().from_string("<b>{{ name }}</b>").render(Context({"name": "A & B"}))
            job = mail.enqueue(Size.LARGE, body, Size.LARGE, {"size": Size.LARGE})
            assert app.jobs.result(job.id, timeout=60) == ["L", "<b>A &amp; B</b>", True, {"size": "L"}]
            app.jobs.result(report.enqueue().id, timeout=60)
            assert len(app.jobs.list(task="mail")) == 1
            assert app.tasks.get("report").options.timezone == "Europe/Berlin"
        """)
    assert "Traceback" not in node.output()


def test_manage_py_runs_any_command_with_its_own_flags_and_exit_status(site):
    site.write("mysite/other.py", "from mysite.settings import *\nTIME_ZONE = 'Asia/Tokyo'")
    listed = site.start("manage.py", "tickwatch", "--settings", "mysite.other", "list", "--json")
    assert {task["options"]["timezone"] for task in json.loads(listed)} == {"Asia/Tokyo"}
    assert "No job has the id 7" in site.start("manage.py", "tickwatch", "jobs", "show", "7", status=2)
    site.script("""
        import io
        from django.core.management import CommandError
        call_command("tickwatch", "enqueue", "count", "--json", stdout=(out := io.StringIO()))
        assert '"task"' in out.getvalue() and len(app.jobs.list()) == 1
        with pytest.raises(CommandError):
            call_command("tickwatch", "jobs", "show", "7")
    """)


def test_the_console_is_mounted_in_an_asgi_site_as_the_docs_show(site):
    page = (Path(__file__).parents[2] / "docs/django.md").read_text()
    site.write("mysite/asgi.py", re.search(r"(?s)```py\n(# mysite/asgi.py.*?)```", page)[1])
    site.write("mysite/urls.py", URLS)
    site.use(more="ROOT_URLCONF = 'mysite.urls'\nALLOWED_HOSTS = ['*']", ATOMIC_REQUESTS=True)
    script = """
        from starlette.testclient import TestClient
        from mysite.asgi import application

        with TestClient(application) as client:
            assert client.get("/order/?fail=1").status_code == 500
            assert client.get("/order/").text == "1"
            assert client.get("/tickwatch/api/jobs").status_code == 401
            client.headers["Authorization"] = "Bearer a-token-for-this-test"
            assert len(client.get("/tickwatch/api/jobs").json()["items"]) == 1
            assert 'href="/tickwatch/' in client.get("/tickwatch").text
    """
    site.script(script, env={"TICKWATCH_TOKEN": "a-token-for-this-test"})
