import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.support.ports import HOST, free_port
from tests.support.waiting import wait_until


@pytest.fixture
def receiver():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.bodies.append(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200 if self.path == "/ok" else 500)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer((HOST, 0), Handler) as server:
        server.bodies, server.url = [], f"http://{HOST}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


def test_tasks_are_listed_filtered_and_switched(shop):
    def names(*flags):
        return [task["name"] for task in shop.json("list", *flags)]

    assert names() == ["daily_report", "flaky", "receipt", "wait_for"]
    assert names("--group", "reports") == names("--search", "daily") == names("-n", 1) == ["daily_report"]
    shop.run("disable", "flaky")
    assert names("--disabled") == ["flaky"]
    assert shop.json("status")["enabled_tasks"] == 3
    assert shop.json("enable", "flaky")["enabled"] is True
    assert "Did you mean 'flaky'?" in shop.run("enable", "flakey", status=2).stderr


def test_run_task_tells_success_from_failure_even_with_a_retry_pending(shop):
    assert "completed. Result: 7" in shop.out("run", "--task", "daily_report")
    assert "waits for a worker to retry it: OSError: not now" in shop.out("run", "--task", "flaky", status=1)
    assert [each["status"] for each in shop.json("history", "flaky")] == ["failed"]
    assert shop.json("stats", "daily_report")["success_rate"] == 1
    assert [each["success_rate"] for each in shop.json("stats")] == [1, 0, None, None]


def test_force_runs_a_disabled_task_and_leaves_it_disabled(shop):
    shop.run("disable", "daily_report")
    assert "disabled" in shop.run("run", "--task", "daily_report", status=1).stderr
    assert shop.json("run", "--task", "daily_report", "--force")["jobs"][0]["state"] == "completed"
    assert [task["name"] for task in shop.json("list", "--disabled")] == ["daily_report"]
    assert "--task" in shop.refused("run", "--force")


def test_dispatch_only_makes_jobs_and_runs_none(terminal):
    terminal.write("tickwatch.toml", '[tasks.beat]\ncommand = ["touch", "ran"]\nevery = 0.1')
    job_id = wait_until(lambda: terminal.json("run", "--dispatch-only")["dispatched"])[0]
    assert terminal.json("jobs", "show", job_id)["job"]["state"] == "pending"
    assert not (terminal.folder / "ran").exists()
    assert terminal.json("why", "beat", "--at", "1h")["task"] == "beat"
    tick = terminal.json("jobs", "show", job_id)["job"]["tick"]
    assert terminal.json("why", "beat", "--at", tick)["job_id"] == job_id
    assert "--at must be a time" in terminal.refused("why", "beat", "--at", "31/01/2030")


def test_shell_http_and_python_tasks_need_only_the_config_file(terminal, receiver):
    config = f"""
        [tasks.shell]
        command = ["sh", "-c", "echo $WORD > said"]
        env = {{ WORD = "hello" }}
        [tasks.http]
        url = "{receiver.url}/ok"
        method = "POST"
        body = {{ n = 1 }}
        [tasks.python]
        call = "platform:system"
    """
    terminal.write("etc/tickwatch.toml", config)
    tasks = ("--task", "shell", "--task", "http", "--task", "python")
    jobs = terminal.json("run", "--config", "etc/tickwatch.toml", *tasks)["jobs"]
    assert [job["state"] for job in jobs] == ["completed"] * 3
    assert (terminal.folder / "etc/said").read_text() == "hello\n"
    assert list(map(json.loads, receiver.bodies)) == [{"n": 1}]


def test_enqueued_arguments_follow_the_handlers_annotations(shop):
    job = shop.json("enqueue", "receipt", "order=7", "postcode=10115", "--args", '{"fail": true}', "--key", "k")
    assert job["args"] == {"order": 7, "postcode": "10115", "fail": True}
    assert "has this key already" in shop.out("enqueue", "receipt", "--args", json.dumps(job["args"]), "--key", "k")
    shop.run("enqueue", "receipt", "order=8", "--key", "k", status=1)
    assert shop.json("jobs", "show", "--key", "k")["job"]["id"] == job["id"]


def test_a_bad_job_is_refused_and_not_stored(shop):
    for args, message in [
        (["reciept"], "Did you mean 'receipt'?"),
        (["receipt", "order=seven"], "'order' does not fit"),
        (["receipt", "7"], "NAME=VALUE"),
        (["receipt", "--args", "[1]"], "JSON object"),
        (["flaky", "--run-at", "2030-01-31 08:00"], "no time zone"),
        (["flaky", "--delay", "soon"], "duration"),
    ]:
        assert message in shop.run("enqueue", *args, status=2).stderr
    assert shop.json("jobs", "list")["jobs"] == []
    assert shop.json("enqueue", "next_version", "--force")["state"] == "pending"


def test_jobs_are_paged_cancelled_retried_and_cleaned(shop):
    first, second = (shop.json("enqueue", "flaky", "--delay", "1h")["id"] for _ in range(2))
    page = shop.json("jobs", "list", "-n", 1)
    rest = shop.json("jobs", "list", "--after", page["next"])
    assert [job["id"] for job in page["jobs"] + rest["jobs"]] == [second, first]
    shop.run("jobs", "retry", first, status=1)
    assert shop.json("jobs", "cancel", first)["state"] == "cancelled"
    assert shop.json("jobs", "retry", first)["state"] == "pending"
    shop.run("jobs", "cancel", first)
    assert shop.json("clean")["records"] == 0
    assert shop.json("clean", "--days", 0, "--dry-run")["records"] == 1
    assert shop.json("clean", "--days", 0)["records"] == 1
    shop.run("jobs", "show", first, status=2)


def test_users_text_stays_text_and_tables_fit_eighty_columns(shop):
    name = "[bold]a_very_long_name_that_goes_on_and_on_for_more_than_a_column[/bold]"
    schedule = 'cron = "5,17,43 1-4,9 1,15 1-6 *"\ntimezone = "America/Argentina/Buenos_Aires"'
    shop.write("tickwatch.toml", f'app = "shop"\n[tasks."{name}"]\ncommand = ["true"]\n{schedule}')
    job = shop.json("enqueue", "receipt", "order=1", "fail=true", "postcode=\x1b[31m\x9b")["id"]
    shop.json("enqueue", name)
    assert shop.json("run", status=1) == {"executions": 2, "failures": 1, "jobs": []}
    for command in (["list"], ["stats"], ["stats", name], ["history", "receipt"], ["jobs", "list"], ["status"]):
        lines = shop.out(*command).splitlines()
        assert max(map(len, lines)) <= 80
        assert not any("…" in line for line in lines)
    assert "[bold]a_very" in shop.out("list")
    shown = shop.out("jobs", "show", job)
    assert r"[bold]order[/bold] 1 \x1b[2J" in shown
    assert r"ValueError: [/red] \x1b]0;title\x07 \x9b" in shown
    assert not set(shown + shop.out("jobs", "show", job, "--json")) & set("\x1b\x07\x9b")


def test_maintenance_is_switched_for_the_fleet(shop):
    shop.run("maintenance", "on")
    assert shop.json("status")["maintenance"] is True
    assert "Maintenance is on" in shop.run("run", "--task", "flaky", status=1).stderr
    shop.run("maintenance", "OFF")
    assert shop.json("status")["maintenance"] is False


def test_health_exits_as_a_monitoring_plugin_does(terminal):
    terminal.write("tickwatch.toml", '[tasks.hello]\ncommand = ["true"]\n[thresholds]\ntimeout = 30')
    terminal.run("migrate")
    assert terminal.out("health").startswith("HEALTHY: ")
    terminal.run("enqueue", "hello")
    assert terminal.json("health", "--threshold", "no_worker_delay=0", status=1)["status"] in ("warning", "degraded")
    dead = f"postgresql://me:hunter2@{HOST}:{free_port()}/db"
    assert terminal.out("health", "--database-url", dead, status=2).startswith("CRITICAL: ")
    assert "hunter2" not in terminal.run("list", "--database-url", dead, status=3).output


def test_the_cache_is_filled_and_cleared_in_redis(shop, redis_server):
    assert shop.out("cache-preload", "--redis-url", redis_server.url).endswith("Loaded 4 tasks into the cache.\n")
    assert shop.out("cache-clear", "--redis-url", redis_server.url).endswith("Cleared the cache.\n")
    assert (
        "Redis does not answer"
        in shop.run("cache-clear", "--redis-url", f"redis://{HOST}:{free_port()}", status=3).stderr
    )


def test_alerts_test_reports_each_target(shop, receiver):
    assert "no alert targets" in shop.run("alerts", "test", status=2).stderr
    assert "sent" in shop.out("alerts", "test", "--alert-url", f"{receiver.url}/ok")
    assert receiver.bodies
    [result] = shop.json("alerts", "test", "--alert-url", f"{receiver.url}/secret", status=1)
    assert "500" in result["error"]
    assert "secret" not in str(result)


def test_cron_gives_words_and_times_without_a_database(terminal):
    flags = ("--timezone", "Europe/Berlin", "--after", "2030-03-30 12:00", "-n", 2)
    assert terminal.json("cron", "30 2 * * *", *flags)["next"] == ["2030-03-31T01:00:00Z", "2030-04-01T00:30:00Z"]
    assert "Sun 2030-03-31 03:00:00 CEST" in terminal.out("cron", "30 2 * * *", *flags)
    assert "never fire" in terminal.refused("cron", "0 0 31 2 *")
    assert terminal.databases() == []


@pytest.mark.parametrize(("words", "expected"), [("cache-p", "cache-preload"), ("history fl", "flaky")])
def test_the_shell_completes_commands_and_task_names(shop, words, expected):
    env = {"COMP_WORDS": f"tickwatch {words}", "COMP_CWORD": str(len(words.split()))}
    assert shop.out(env=env | {"_TICKWATCH_COMPLETE": "complete_bash"}).split() == [expected]


def test_tables_give_an_errors_message_with_its_type(shop):
    shop.run("run", "--task", "flaky", status=1)
    assert "OSError: not now" in shop.out("history", "flaky")
    assert "OSError: not now" in shop.out("jobs", "list")


def test_enqueue_takes_only_a_name_and_other_commands_also_an_id(shop):
    digits = str(shop.json("enable", "flaky")["id"])
    assert f"No task named '{digits}'" in shop.run("enqueue", digits, status=2).stderr
    assert shop.json("enqueue", digits, "--force")["task"] == digits
    assert shop.json("disable", digits)["name"] == "flaky"


def test_a_number_keeps_its_digits_from_the_command_line_to_the_handler_and_back(terminal):
    terminal.write("tickwatch.toml", 'app = "till"\n')
    terminal.write(
        "till.py",
        "from decimal import Decimal\nfrom tickwatch import Scheduler\napp = Scheduler()\n"
        "@app.task\ndef pay(price: Decimal, tax: Decimal): return f'{price} {tax}'\n",
    )
    long = "12345678901234567.890123"
    assert f'"price": {long}' in terminal.out("enqueue", "pay", f"price={long}", "--args", '{"tax": 1.90}', "--json")
    terminal.run("run")
    shown = terminal.out("jobs", "show", 1)
    assert (f'"{long} 1.90"' in shown, '"tax": 1.90' in shown) == (True, True)
