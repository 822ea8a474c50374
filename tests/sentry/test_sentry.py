"""Real workers, with each major version of Sentry's SDK, report to a local receiver."""

import json
import shutil
import sys
from collections import Counter
from pathlib import Path

import pytest

from tests.support.nodes import Node, run_cli
from tests.support.sentry import SentryServer, sdk_path

CARD = {"card": "4000-1234"}
PRIVATE = {2: {"attach_stacktrace": True}, 3: {"data_collection": {"queues": False}}}
PERSONAL = {2: {"send_default_pii": True}, 3: {}}

both_versions = pytest.mark.parametrize("major", [2, 3])


@pytest.fixture
def sentry():
    with SentryServer() as server:
        yield server


@pytest.fixture
def work(tmp_path, sentry):
    shutil.copy(Path(__file__).with_name("shop.py"), tmp_path)

    def work(major, jobs, where="import", options=None):
        env = {"DSN": sentry.dsn, "WHERE": where, "OPTIONS": json.dumps(options or {}), "JOBS": json.dumps(jobs)}
        done = run_cli(tmp_path, "shop.py", env=env | {"PYTHONPATH": sdk_path(major)}, command=[sys.executable])
        assert done.returncode == 0, done.stderr
        assert "imports the app afresh" not in done.stderr
        report = json.loads(done.stdout.splitlines()[-1])
        assert report["sdk"].startswith(f"{major}.")
        return report["runs"]

    return work


def exception(event):
    return event["exception"]["values"][-1]


def functions(event):
    return [frame["function"] for frame in exception(event)["stacktrace"]["frames"]]


def kinds(sentry):
    return Counter(
        (event["tags"]["tickwatch.task"], exception(event)["type"] if "exception" in event else event["message"])
        for event in sentry.events()
    )


def crumbs(event):
    return [crumb["message"] for crumb in event.get("breadcrumbs", {}).get("values", [])]


@both_versions
def test_each_failure_arrives_once_in_its_own_scope_and_without_arguments(major, sentry, work):
    jobs = [("charge", CARD), ("refuse", {}), ("crash", CARD), ("hang", CARD), ("log_and_raise", CARD)]
    jobs += [("steer", {"how": how}) for how in ("snooze", "once", "always")]
    jobs += [("side_by_side", {"user": user}) for user in "abc"]
    jobs += [(task, {}) for task in ("park", "apark", "ahang", "soft", "leave", "await_cancelled", "cancel_itself")]
    runs = work(major, jobs, options=PRIVATE[major])

    assert dict(runs)["park"] == dict(runs)["apark"] == "completed"
    assert kinds(sentry) == {
        ("charge", "ConnectionError"): 2,
        ("refuse", "Fail"): 1,
        ("crash", "ProcessLost"): 1,
        ("hang", "About to hang"): 1,
        ("hang", "Timeout"): 1,
        ("log_and_raise", "ConnectionError"): 1,
        # The only Retry that counts is the one that used up its job's attempts.
        ("steer", "Retry"): 1,
        ("side_by_side", "LookupError"): 3,
        ("ahang", "Timeout"): 1,
        ("soft", "SoftTimeout"): 1,
        ("leave", "SystemExit"): 1,
        ("await_cancelled", "CancelledError"): 1,
    }
    assert CARD["card"] not in json.dumps(sentry.events())

    first, second = sentry.events("charge")
    assert functions(first) == ["charge", "ask_bank"]
    assert exception(first)["mechanism"]["handled"] is False
    assert (first["transaction"], first["user"]["id"], crumbs(second)) == ("charge", "ann", ["Asking the bank"])
    assert first["tags"] == {
        "region": "eu",
        "plan": "gold",
        "tickwatch.task": "charge",
        "tickwatch.job_id": "1",
        "tickwatch.attempt": "1",
        "tickwatch.queue": "scheduler",
        "tickwatch.status": "failed",
        "tickwatch.will_retry": "true",
    }
    assert (second["tags"]["tickwatch.attempt"], second["tags"]["tickwatch.will_retry"]) == ("2", "false")
    assert first["contexts"]["trace"]["trace_id"] != second["contexts"]["trace"]["trace_id"]

    [refused], [crashed], [message, hung] = map(sentry.events, ("refuse", "crash", "hang"))
    assert message["threads"]["values"][0]["stacktrace"]["frames"][-1]["function"] == "hang"
    for event in (refused, crashed, hung):
        assert (event.get("user", {}).get("id"), event["tags"].get("plan"), crumbs(event)) == (None, None, [])
    assert "SIGSEGV" in exception(crashed)["value"]
    assert crashed["fingerprint"] == ["tickwatch", "crash", "ProcessLost"]
    assert (hung["tags"]["tickwatch.status"], hung["tags"]["tickwatch.job_id"]) == ("timeout", "4")
    assert exception(hung)["stacktrace"]["frames"][-1]["context_line"] == "time.sleep(60)"
    assert "ahang" in functions(sentry.events("ahang")[0])
    for event in sentry.events("side_by_side"):
        user = exception(event)["value"]
        assert (event["user"]["id"], crumbs(event)) == (user, [f"Serving {user}"])


@both_versions
def test_arguments_are_sent_when_the_sdk_allows_even_if_only_children_set_it_up(major, sentry, work):
    work(major, [("charge", CARD | {"password": "hunter2"})], "child", PERSONAL[major])
    event, _ = sentry.events()
    args = event["contexts"]["tickwatch"]["args"]
    assert args["card"] == CARD["card"]
    assert exception(event)["stacktrace"]["frames"][-1]["vars"] == {"number": repr(CARD["card"])}
    # Only version 2 has a scrubber.
    assert args["password"] == {2: "[Filtered]", 3: "hunter2"}[major]


@both_versions
def test_the_worker_reports_for_children_that_do_not_set_sentry_up(major, sentry, work):
    work(major, [("charge", CARD), ("steer", {"how": "once"}), ("steer", {"how": "snooze"})], "main", PRIVATE[major])
    assert kinds(sentry) == {("charge", "ConnectionError"): 2}
    assert functions(sentry.events()[0]) == ["charge", "ask_bank"]
    assert CARD["card"] not in json.dumps(sentry.events())


def test_a_sentry_that_never_answers_holds_no_job_up_for_long(sentry, work):
    sentry.status = None
    runs = work(3, [("refuse", {})] * 100, "child", {"shutdown_timeout": 0})
    # Had each job waited its second, the worker would have run past the command's time limit.
    assert {state for _, state in runs} == {"failed"}
    assert sentry.refused == 1


def test_an_app_without_sentry_does_not_import_it(define):
    module = define("""
        @app.task
        def modules():
            return [name for name in sys.modules if name.startswith(("sentry_sdk", "tickwatch.sentry."))]
    """)
    job = module.modules.enqueue()
    script = f"import sys, {module.__name__} as m; m.Worker(m.app).execute(); print(m.modules())"
    assert run_cli(module.HERE, "-c", script, command=[sys.executable]).stdout.strip() == "[]"
    assert module.app.jobs.get(job.id).result == []


@both_versions
def test_with_tracing_on_each_attempt_is_a_trace_and_the_workers_polling_is_not(major, sentry, work):
    jobs = [("query_and_raise", CARD), ("steer", {"how": "once"}), ("hang", CARD)]
    work(major, jobs, options=PRIVATE[major] | {"traces_sample_rate": 1})
    [event] = sentry.events("query_and_raise")
    assert (event["transaction"], crumbs(event)[-1]) == ("query_and_raise", "SELECT ?")
    assert CARD["card"] not in json.dumps(sentry.events())
    assert sentry.events("hang")[-1]["transaction"] == "hang"
    traces = sentry.traces()
    failed = {2: "internal_error", 3: "error"}[major]
    assert sorted(each for each in traces if each[0] in ("query_and_raise", "steer")) == [
        ("query_and_raise", failed),
        ("steer", "ok"),
        ("steer", "ok"),
    ]
    # Only the worker's loops write these.
    assert [name for name, _ in traces if name.startswith("INSERT INTO tickwatch_history")] == []


@both_versions
def test_serve_answers_with_all_of_the_sdks_integrations_on(major, sentry, tmp_path):
    (tmp_path / "jobs.py").write_text(
        f"import sentry_sdk, tickwatch\nsentry_sdk.init({sentry.dsn!r})\napp = tickwatch.Scheduler()\n"
        "app.task(name='divide', max_attempts=1)(lambda: 1 / 0)"
    )
    with Node(tmp_path, "-A", "jobs", "serve", env={"PYTHONPATH": sdk_path(major)}) as node:
        node.wait_ready()
        assert node.request("POST", "/api/jobs", json={"task": "divide"}).is_success
        node.wait_for("divide failed")
        assert [node.get(path).status_code for path in ("/", "/api/tasks", "/metrics")] == [200] * 3
        assert node.get("/api/tasks", headers={"Authorization": ""}).status_code == 401
        assert node.stop() == 0
    assert kinds(sentry) == {("divide", "ZeroDivisionError"): 1}
