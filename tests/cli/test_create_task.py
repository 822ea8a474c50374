import subprocess
import sys

import pytest

KINDS = {"simple": "send-report", "standard": "SyncHTTPFeeds2", "advanced": "class"}


def test_generated_tasks_run_from_an_empty_folder_and_pass_ruff_and_mypy(terminal):
    for kind, name in KINDS.items():
        schedule = [] if kind == "standard" else ["--cron", "0 8 * * 1-5"]
        terminal.run("create-task", name, "--type", kind, "--register", *schedule)
    assert {task["name"] for task in terminal.json("list")} == set(KINDS.values())
    jobs = terminal.json("run", *(f"--task={name}" for name in KINDS.values()))["jobs"]
    assert [job["state"] for job in jobs] == ["completed"] * 3
    assert "SyncHTTPFeeds2 ran" in terminal.json("jobs", "show", jobs[1]["id"])["log"]
    for tool in ("ruff check --select B,E,F,I,N,RUF,UP .", "ruff format --check .", "mypy --strict scheduled_tasks"):
        command = [sys.executable, "-m", *tool.split()]
        done = subprocess.run(command, cwd=terminal.folder, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr


def test_an_existing_file_is_never_overwritten(terminal):
    path = terminal.write("scheduled_tasks/report.py", "mine = 1\n")
    assert "exists already" in terminal.refused("create-task", "Report", "--register", status=1)
    assert path.read_text() == "mine = 1\n"
    assert not (terminal.folder / "tickwatch.toml").exists()


@pytest.mark.parametrize("args", [["../up"], ['a"b'], ["a", "--cron", "* * *"], ["a", "--package", "../up"]])
def test_bad_input_writes_nothing(terminal, args):
    terminal.refused("create-task", *args, "--register")
    assert list(terminal.folder.iterdir()) == []


@pytest.mark.parametrize(("file", "table"), [("pyproject.toml", "tool.tickwatch."), ("tickwatch.toml", "")])
def test_registering_keeps_the_files_comments_tasks_and_line_ends(terminal, file, table):
    path = terminal.write(file, f'\ufeff# Ours\r\n[{table}tasks.old]\r\ncommand = ["true"]  # Kept\r\n'.encode())
    terminal.run("create-task", "new", "--register")
    assert [task["name"] for task in terminal.json("list")] == ["new", "old"]
    data = path.read_bytes()
    assert b"# Ours" in data
    assert b"# Kept" in data
    assert data.count(b"\n") == data.count(b"\r\n")
    assert "already" in terminal.refused("create-task", "old", "--register", status=1)
