import json
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.nodes import Node, run_cli
from tests.support.ports import HOST
from tests.support.receiver import Receiver
from tests.support.waiting import wait_until

ROOT = Path(__file__).parents[2]


def test_probes_answer_through_the_grace_period_and_a_second_signal_ends_it(shop):
    short, long = (shop.json("enqueue", "wait_for", f"name={name}")["id"] for name in ("short", "long"))
    with (
        Node(shop.folder, "serve", "--grace", "10m") as node,
        Node(shop.folder, "jobs", "show", short, "-f") as follower,
    ):
        node.wait_for(r"(?s)waiting.*waiting")
        follower.wait_for("waiting")
        assert str(shop.folder / "tickwatch.db") in node.output()
        node.signal(signal.SIGTERM)
        node.wait_for("Stopping")
        shop.write("short", "")
        assert follower.wait() == 0
        assert (follower.output().count("waiting"), follower.output().count("released")) == (1, 1)
        assert node.get("/health/live").status_code == 200
        node.signal(signal.SIGINT)
        assert node.wait() == 0
        assert "Traceback" not in node.output()
        assert node.token not in node.output()
    shown = shop.json("jobs", "show", long)
    assert (shown["job"]["state"], [each["status"] for each in shown["executions"]]) == ("pending", ["interrupted"])


def test_no_worker_ticks_without_running_and_prints_a_link_that_signs_in(terminal):
    terminal.write("tickwatch.toml", 'log_format = "JSON"\n[tasks.beat]\ncommand = ["true"]\nevery = 0.1')
    with Node(terminal.folder, "serve", "--no-worker", env={"TICKWATCH_TOKEN": None}) as node:
        link, token = node.wait_ready().wait_for(r'Sign in at ([^"]+token=([^"]+))').groups()
        assert node.get("/health/scheduler/details").status_code == 401
        node.get(link)
        assert node.get("/health/scheduler/details").status_code == 200
        wait_until(lambda: "skipped" in node.output())
        assert node.stop() == 0
        assert node.output().count(token) == 1
        assert all("message" in json.loads(line) for line in node.output().splitlines())
    assert {(job["state"], job["attempts"]) for job in terminal.json("jobs", "list")["jobs"]} == {("pending", 0)}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_during_start_up_ends_cleanly(terminal, number):
    terminal.write("slow.py", "import time\nprint('importing', flush=True)\ntime.sleep(600)")
    with Node(terminal.folder, "-A", "slow", "serve") as node:
        node.wait_for("importing")
        node.signal(number)
        assert (node.wait(), node.output()) == (0, "importing\n")


def test_serve_exits_at_a_limit_and_says_if_it_was_failures(shop):
    shop.run("enqueue", "daily_report")
    shop.run("serve", "--port", 0, "--limit", 1)
    shop.run("enqueue", "flaky")
    shop.run("worker", "--failure-limit", 1, status=1)
    assert [each["total_executions"] for each in shop.json("stats")] == [1, 1, 0, 0]


def test_a_port_in_use_is_refused_before_anything_is_stored(shop):
    with socket.create_server((HOST, 0)) as taken:
        done = run_cli(shop.folder, "serve", "--port", taken.getsockname()[1])
    [message] = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (2, "")
    assert "already in use" in message
    assert "--port" in message
    assert shop.databases() == []


def test_help_imports_nothing_heavy(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "tickwatch_service", "--help"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"tickwatch", "sqlalchemy", "rich", "starlette", "msgspec"}


def test_the_example_works_fails_and_recovers_under_observation(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("data"))
    with Node(tmp_path, "serve", "--config", "examples/tickwatch.toml") as node:
        node.wait_for("publish_report failed")
        for task in ("publish_report", "verify_backup", "record_disk_usage", "rotate_log"):
            node.wait_for(f"{task} succeeded")
        assert 'task="verify_backup"' in node.get("/metrics").text
        assert node.get("/health/scheduler").status_code == 200
    assert list((tmp_path / "examples/data/backups").glob("*.db"))
    assert [path.name for path in tmp_path.iterdir()] == ["examples"]


def test_enqueue_waits_for_its_job_and_links_keep_the_root_path(shop):
    with Node(shop.folder, "serve", "--root-path", "cron/") as node:
        node.wait_ready()
        assert shop.out("enqueue", "daily_report", "--wait").endswith("completed. Result: 7\n")
        assert shop.json("enqueue", "receipt", "order=1", "fail=true", "--wait", status=1)["state"] == "failed"
        assert node.request("POST", "/api/jobs", json={"task": "flaky"}).headers["location"].startswith("/cron/api/")
        assert 'href="/cron/tasks"' in node.get("/").text


def test_a_request_stuck_on_the_database_does_not_hold_up_the_exit(terminal):
    # Only the request hangs, and for good, as on a connection that the network has silently lost.
    source = """
        import threading, tickwatch
        app = tickwatch.Scheduler()
        app.jobs.get = lambda *_: print("stuck", flush=True) or threading.Event().wait()
    """
    terminal.write("hung.py", source)
    with Node(terminal.folder, "-A", "hung", "serve") as node, ThreadPoolExecutor() as pool:
        pool.submit(node.wait_ready().get, "/api/jobs/1")
        node.wait_for("stuck")
        assert node.stop() == 0


def test_run_delivers_alerts_before_it_exits(shop):
    shop.run("enqueue", "receipt", "order=1", "fail=true")
    with Receiver() as receiver:
        shop.run("run", "--alert-url", receiver.url, status=1)
    assert any(b"receipt" in request.body for request in receiver.requests)


def test_a_bad_threshold_is_one_sentence(shop):
    assert shop.run("health", "--threshold", "max_locks=-1", status=2).stderr.endswith("Got -1.\n")
