import grp
import os
import pwd
import subprocess
import sys

import pytest

from tests.support.commands import Terminal
from tests.support.nodes import Node
from tests.support.waiting import wait_until
from tickwatch import Scheduler
from tickwatch_service.crontab.environment import system_variables
from tickwatch_service.crontab.tasks import CrontabTasks

ME = pwd.getpwuid(os.geteuid())
IS_ROOT = ME.pw_uid == 0


@pytest.fixture
def terminal(tmp_path):
    return Terminal(tmp_path)


def log_of(terminal, task, *flags, **options):
    [job] = terminal.json("run", "--task", task, *flags, **options)["jobs"]
    return terminal.json("jobs", "show", job["id"])["log"]


def test_a_preview_has_crons_options_and_stores_nothing(terminal):
    text = """
        MAILTO=ops
        CRON_TZ=Europe/Berlin
        0 3 * * * /opt/backup --password hunter2
        # tickwatch: name=warm timeout=5m max_attempts=2
        @reboot /opt/warm
    """
    terminal.write("crontab", text)
    defaults = ("--default", "timeout=1", "--default", "every=1", "--default", "queue=cron")
    backup, warm = terminal.json("list", "--crontab", "crontab", *defaults)
    expected = {"timeout": None, "max_attempts": 1, "misfire": "skip", "timezone": "Europe/Berlin", "queue": "cron"}
    assert expected.items() <= backup["options"].items()
    assert (warm["reboot"], warm["options"]["timeout"], warm["options"]["max_attempts"]) == (True, 300, 2)
    result = terminal.run("list", "--crontab", "crontab")
    assert "At 03:00" in result.stdout
    assert "alert_urls" in result.stderr
    assert "hunter2" not in result.output
    assert terminal.databases() == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("@reboot touch ran\n61 * * * * x\n", "crontab, line 2"),
        ("# tickwatch: timout=1\n@daily x\n", "Did you mean 'timeout'?"),
        ("@daily hello\n", "The app has a task named 'hello'"),
    ],
)
def test_with_a_bad_line_nothing_starts(terminal, text, message):
    terminal.write("crontab", text)
    terminal.write("tickwatch.toml", '[tasks.hello]\ncommand = ["true"]')
    assert message in terminal.refused("worker", "--crontab", "crontab")
    assert terminal.databases() == []


def test_a_command_gets_crons_environment_folder_and_input_and_nothing_of_ours(terminal):
    terminal.write("crontab", "GREETING = ' hi '\n# tickwatch: name=look\n@daily env; cat; echo 5\\%%one%two\n")
    secrets = {"TICKWATCH_TOKEN": "hunter2", "AWS_SECRET_ACCESS_KEY": "hunter2"}
    log = log_of(terminal, "look", "--crontab", "crontab", env=secrets)
    variables = dict(line.split("=", 1) for line in log.splitlines() if "=" in line)
    home = ME.pw_dir if os.path.isdir(ME.pw_dir) else "/"
    assert os.path.samefile(variables["PWD"], home)
    assert {name: value for name, value in variables.items() if name not in ("PWD", "SHLVL", "_")} == {
        **system_variables(),
        "GREETING": " hi ",
        "HOME": ME.pw_dir,
        "LOGNAME": ME.pw_name,
        "PATH": "/usr/bin:/bin",
        "SHELL": "/bin/sh",
    }
    assert log.endswith("one\ntwo\n5%\n")


def test_another_users_line_is_previewed_and_under_root_runs_as_that_user(terminal):
    other = pwd.getpwnam("daemon")
    terminal.write("cron.d/job", "@daily daemon id -u; id -G; echo $LOGNAME\n").chmod(0o644)
    (terminal.folder / "cron.d").chmod(0o755)
    flags = ("--system-crontab", "cron.d")
    assert terminal.json("list", *flags)[0]["user"] == "daemon"
    if IS_ROOT:
        uid, groups, name = log_of(terminal, "job:id", *flags).splitlines()
        expected = {other.pw_gid, *(group.gr_gid for group in grp.getgrall() if "daemon" in group.gr_mem)}
        assert (int(uid), set(map(int, groups.split())), name) == (other.pw_uid, expected, "daemon")


def test_a_user_other_than_root_refuses_another_users_line(terminal):
    terminal.write("job", "@daily daemon id\n")
    # Root gives up its rights once the imports are done, since Python itself may be in its home.
    script = """if True:
        import os, pwd
        from tickwatch import Scheduler
        from tickwatch_service.crontab.tasks import CrontabTasks
        tasks = CrontabTasks(Scheduler(), [], ["job"])
        if os.geteuid() == 0:
            os.chmod(".", 0o755), os.chmod("job", 0o644), os.setuid(pwd.getpwnam("nobody").pw_uid)
        try:
            tasks.load(to_run=True)
        except ValueError as error:
            print(error)
    """
    done = subprocess.run([sys.executable, "-c", script], cwd=terminal.folder, capture_output=True, text=True)
    assert "line 1: This line runs as 'daemon'" in done.stdout, done.stderr


@pytest.mark.parametrize("writable", ["cron.d", "cron.d/job"])
def test_root_refuses_a_system_crontab_that_others_can_write(terminal, monkeypatch, writable):
    terminal.write("cron.d/job", "@daily root true\n")
    (terminal.folder / writable).chmod(0o777)
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    assert "Users other than root can change it" in terminal.refused("run", "--system-crontab", "cron.d")
    assert terminal.databases() == []


def test_a_file_added_to_a_folder_is_noticed(terminal):
    terminal.write("cron.d/one", f"@daily {ME.pw_name} true\n")
    tasks = CrontabTasks(Scheduler(), [], [str(terminal.folder / "cron.d")])
    assert tasks.current_version() == tasks.version
    terminal.write("cron.d/two", f"@daily {ME.pw_name} true\n")
    assert tasks.current_version() != tasks.version
    tasks.load(to_run=False)
    assert list(tasks.app.registry.handlers) == ["one:true", "two:true"]


def test_a_served_crontab_reloads_survives_a_bad_edit_and_keeps_its_commands_secret(terminal):
    head = f"HOME={terminal.folder}\n@reboot echo up >> boots\n"
    terminal.write("crontab", head + "@daily false --password hunter2\n")

    def names():
        return [task["name"] for task in node.get("/health/scheduler/details").json()["tasks"]]

    def complaint():
        return "".join(each for each in node.get("/health/scheduler").json()["reasons"] if "crontab" in each)

    with Node(terminal.folder, "serve", "--crontab", "crontab", "--threshold", "recovery=0") as node:
        node.wait_ready().wait_for("echo succeeded")
        terminal.write("crontab", head + "* * * hunter2 * x\n")
        assert "line 3" in wait_until(complaint)
        assert node.get("/health/scheduler").json()["status"] == "warning"
        seen = node.get("/health/scheduler").text
        terminal.run("enqueue", "false")
        node.wait_for(r"false failed \(job \d+, attempt 1, final\).* exited with status 1")

        terminal.write("crontab", head + "@daily printf reloaded\n")
        wait_until(lambda: names() == ["echo", "printf"] and not complaint())
        terminal.run("enqueue", "printf")
        node.wait_for("printf succeeded")
        seen += node.get("/metrics").text
        stored = b"".join(path.read_bytes() for path in terminal.folder.glob("tickwatch.db*"))
    assert (terminal.folder / "boots").read_text() == "up\n"
    assert "hunter2" not in seen
    assert b"printf" in stored
    assert b"hunter2" not in stored
