"""`django.tasks` on Django 6, which runs in an environment of its own."""

import sys
from pathlib import Path

import httpx2
import pytest

from tests.support.receiver import Receiver

DJANGO_6 = Path(sys.prefix, "django-6", "bin", "python")
SETTINGS = """
ROOT_URLCONF = "mysite.urls"
TASKS = {"default": {
    "BACKEND": "tickwatch_service.django.TickwatchBackend",
    "QUEUES": ["default", "mail"],
    "OPTIONS": {"tasks": {
        "shop.tasks.flaky": {"max_attempts": 2, "retry_delay": 0},
        "shop.tasks.stuck": {"timeout": 0.3, "max_attempts": 1},
        "shop.tasks.nightly": {"cron": "0 3 * * *"},
    }},
}}
"""
TASKS = """
    import json, pathlib, time
    from django.dispatch import receiver
    from django.tasks import signals, task
    from shop.models import Order

    class Refused(Exception):
        pass

    @task
    def echo(*args, **kwargs):
        "Return the arguments."
        return args, kwargs

    @task(priority=5, queue_name="mail")
    async def acount(extra=0):
        return await Order.objects.acount() + extra

    @task
    def fail(builtin=False):
        raise ValueError("no") if builtin else Refused("no")

    @task
    def unstorable():
        return object()

    @task(takes_context=True)
    def flaky(context):
        if context.attempt == 1:
            raise Refused("once")
        result = context.task_result
        again = result.started_at < result.last_attempted_at
        return [result.id, result.status, result.worker_ids, len(result.errors), again]

    @task
    def stuck():
        time.sleep(60)

    @task
    def held():
        while not pathlib.Path("release").exists():
            time.sleep(0.01)

    @task
    def nightly():
        return "ran"

    @receiver([signals.task_enqueued, signals.task_started, signals.task_finished])
    def note(sender, task_result, **_):
        Order.objects.count()
        with open("signals", "a") as file:
            file.write(json.dumps([task_result.id, sender.__name__, task_result.status]) + "\\n")

    def signals_of(result):
        lines = map(json.loads, pathlib.Path("signals").read_text().splitlines())
        return sorted(status for id, sender, status in lines if (id, sender) == (result.id, "TickwatchBackend"))
"""
URLS = """
    from django.tasks import task

    urlpatterns = []

    @task
    def in_a_view():
        return "found"
"""
TESTS = """
    from django.core.exceptions import ImproperlyConfigured
    import pickle
    from datetime import timedelta
    from django.db import transaction
    from django.tasks import TaskResultStatus, default_task_backend
    from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist, TaskResultMismatch
    from django.test import TestCase, override_settings
    from django.utils import timezone
    from shop.models import Order
    from shop.tasks import *
    from tickwatch.testing import Clock, run_jobs
    from tickwatch_service.django.default import app

    def ran(result):
        run_jobs(app)
        result.refresh()
        return result

    class Tasks(TestCase):
        def test_a_result_goes_from_ready_to_successful(self):
            result = echo.enqueue(1, (2, 3), args={4: b"five"})
            assert (result.status, result.attempts, result.started_at, result.backend) == ("READY", 0, None, "default")
            assert isinstance(result.id, str) and len(result.id) < 64
            assert echo.get_result(result.id) == result == pickle.loads(pickle.dumps(result))
            with self.assertRaisesMessage(ValueError, "not finished"):
                result.return_value
            assert ran(result).return_value == [[1, [2, 3]], {"args": {"4": "five"}}]
            assert result.status is TaskResultStatus.SUCCESSFUL and (result.attempts, result.errors) == (1, [])
            assert result.enqueued_at <= result.started_at == result.last_attempted_at <= result.finished_at
            assert signals_of(result) == ["READY", "RUNNING", "SUCCESSFUL"]

        def test_an_exception_is_final_and_names_its_class(self):
            for call, args, kind in [(fail, (), Refused), (fail, (True,), ValueError), (unstorable, (), TypeError)]:
                with self.assertLogs("django.tasks", "ERROR") as logs:
                    [error] = (result := ran(call.enqueue(*args))).errors
                assert logs.records[0].exc_info[0] is kind
                assert (result.status, error.exception_class) == ("FAILED", kind) and "Traceback" in error.traceback
                assert signals_of(result) == ["FAILED", "READY", "RUNNING"]

        def test_higher_priorities_run_first_and_deferred_tasks_wait(self):
            self.addCleanup(app.configure, clock=None)
            app.configure(clock=(clock := Clock()))
            later = echo.using(run_after=timezone.now() + timedelta(hours=1), priority=100, queue_name="mail")
            deferred = later.enqueue("later")
            for priority in (0, -100, 100, 7):
                echo.using(priority=priority).enqueue(priority)
            assert [job.args["args"] for job in run_jobs(app)] == [[100], [7], [0], [-100]]
            assert default_task_backend.get_result(deferred.id).task == later
            clock.advance("61m")
            assert ran(deferred).status == "SUCCESSFUL"

        @override_settings(USE_TZ=False)
        def test_times_are_local_without_time_zones(self):
            later = echo.using(run_after=timezone.now() - timedelta(seconds=1))
            result = ran(later.enqueue())
            assert abs(result.finished_at - timezone.now()) < timedelta(minutes=5)
            assert echo.get_result(result.id).task == later

        def test_async_tasks_see_the_tests_rows(self):
            Order.objects.create()
            result = ran(acount.enqueue(extra=2))
            assert result.return_value == 3 and signals_of(result) == ["READY", "RUNNING", "SUCCESSFUL"]

        async def test_the_async_methods(self):
            result = await acount.aenqueue()
            await result.arefresh()
            assert (await acount.aget_result(result.id)).task == acount

        def test_what_is_refused(self):
            for id in ("", "unknown", "1", "job-1", "job-" + "9" * 30, "x" * 300, "\\0", None):
                echo.enqueue()
                with self.assertRaises(TaskResultDoesNotExist):
                    default_task_backend.get_result(id)
            with self.assertRaises(TaskResultMismatch):
                fail.get_result(echo.enqueue().id)
            with self.assertRaises(TypeError):
                echo.enqueue(timezone.now())
            with self.assertRaises(InvalidTask):
                echo.using(queue_name="unknown")
            for options in ({"defaults": {"priority": 1}}, {"tasks": {"shop.tasks.echo": {"queue": "mail"}}}):
                with self.assertRaisesRegex(ImproperlyConfigured, "Write @task"):
                    type(echo.get_backend())("other", {"OPTIONS": options})

        def test_a_cancelled_job_has_failed(self):
            result = echo.enqueue()
            app.jobs.cancel(app.jobs.get(key=result.id).id)
            assert ran(result).status == "FAILED" and result.errors[0].exception_class.__name__ == "JobCancelledError"
"""
ON_A_WORKER = """
    from django.tasks import default_task_backend
    from django.tasks.exceptions import TaskResultDoesNotExist
    from mysite.urls import in_a_view
    from tickwatch_service.django.project import project_app

    def wait(condition):
        deadline = time.monotonic() + 30
        while not condition():
            assert time.monotonic() < deadline
            time.sleep(0.02)

    def finished(result):
        wait(lambda: result.refresh() or result.is_finished)
        return result

    with rolled_back():
        undone = echo.enqueue()
    with pytest.raises(TaskResultDoesNotExist):
        undone.refresh()
    with transaction.atomic():
        Order.objects.create()
        counted = acount.enqueue()
        if "TICKWATCH_DATABASE_URL" not in os.environ:
            counted.refresh()
    assert counted.enqueued_at and finished(counted).return_value == 1
    assert signals_of(counted) == ["READY", "RUNNING", "SUCCESSFUL"]
    assert finished(in_a_view.enqueue()).return_value == "found"

    result = finished(flaky.enqueue())
    assert result.return_value == [result.id, "RUNNING", result.worker_ids, 1, True] and result.attempts == 2
    assert signals_of(result) == ["READY", "RUNNING", "RUNNING", "SUCCESSFUL"]

    result = held.enqueue()
    wait(lambda: result.refresh() or result.status == "RUNNING")
    assert result.started_at and result.attempts == 1 and not result.finished_at
    pathlib.Path("release").touch()

    result = finished(stuck.enqueue())
    assert result.errors[0].exception_class is TimeoutError
    wait(lambda: signals_of(result) == ["FAILED", "READY", "RUNNING"])

    app = project_app()
    assert finished(nightly.get_result(f"job-{app.tasks.run_now('shop.tasks.nightly').id}")).return_value == "ran"
    assert app.tasks.get("shop.tasks.nightly").options.timezone == "Europe/Berlin"
    assert app.tasks.get("shop.tasks.echo").description == "Return the arguments."
"""


@pytest.fixture
def site(site):
    assert DJANGO_6.exists(), f"{DJANGO_6} is missing. `make test` installs it."
    site.python = DJANGO_6
    site.use(more=SETTINGS)
    site.write("shop/tasks.py", TASKS)
    site.write("mysite/urls.py", URLS)
    return site


def test_the_backend_behaves_as_django_documents_with_no_app_of_the_projects(site):
    (site.folder / "tickwatch.toml").unlink()
    site.write("shop/tests.py", TESTS)
    assert "Ran 8 tests" in site.start("manage.py", "test")


@pytest.mark.parametrize("own_app", [False, True])
def test_a_worker_runs_djangos_tasks_and_shows_them_like_any_other(site, own_app):
    env = {"TICKWATCH_DATABASE_URL": "sqlite:///jobs.db"} if own_app else {}
    if not own_app:
        (site.folder / "tickwatch.toml").unlink()
    site.script("")
    with site.node("serve", env=env) as node:
        node.wait_ready()
        site.script(ON_A_WORKER, env=env)
        headers = {"Authorization": f"Bearer {node.token}"}
        assert "shop.tasks.flaky" in httpx2.get(f"{node.url}/tasks", headers=headers).text
        assert 'shop.tasks.stuck"' in httpx2.get(f"{node.url}/metrics").text


def test_a_task_that_fails_fires_an_alert_under_its_import_path(site):
    site.script("fail.enqueue()")
    with Receiver() as receiver:
        site.start("manage.py", "tickwatch", "run", "--alert-url", receiver.url, status=1)
    [alert] = [request.json() for request in receiver.requests]
    assert (alert["kind"], alert["task"]) == ("failure", "shop.tasks.fail")
    assert "Refused" in alert["summary"]
