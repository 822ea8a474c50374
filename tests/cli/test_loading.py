import pytest

APP = "from tickwatch import Scheduler\n{name} = Scheduler()\n\n@{name}.task\ndef hello():\n    return __name__\n"


@pytest.mark.parametrize("reference", ["pkg.jobs", "pkg.jobs:clock", "pkg/jobs.py", "./pkg/jobs.py:clock"])
def test_an_app_is_found_by_module_or_file(terminal, reference):
    terminal.write("pkg/__init__.py", "")
    terminal.write("pkg/jobs.py", APP.format(name="clock"))
    assert [task["name"] for task in terminal.json("-A", reference, "list")] == ["hello"]


def test_children_import_a_file_that_is_outside_the_working_directory(terminal):
    terminal.write("elsewhere/my-jobs.py", APP.format(name="app"))
    assert terminal.json("run", "-A", "elsewhere/my-jobs.py", "--task", "hello")["jobs"][0]["result"] == "my-jobs"


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("chores", "Did you mean 'chore'?"),
        ("chore:ap", "Did you mean 'app'?"),
        ("chore:hello", "is a Task, not a Scheduler"),
        ("missing.py", "no Python file missing.py"),
        (".chore", "not a module's name"),
        ("empty", "has no Scheduler"),
        ("twins", "several apps: one, two"),
        ("json.py", "already named 'json'"),
    ],
)
def test_a_bad_app_path_gets_one_message(terminal, reference, message):
    terminal.write("chore.py", APP.format(name="app"))
    terminal.write("json.py", APP.format(name="app"))
    terminal.write("empty.py", "")
    terminal.write("twins.py", "from tickwatch import Scheduler\none, two = Scheduler(), Scheduler(name='two')")
    assert message in terminal.refused("-A", reference, "list")
    assert terminal.databases() == []


@pytest.mark.parametrize(
    ("line", "error"), [("1 / 0", "ZeroDivisionError"), ("import absent", "'absent'"), ("def (", "SyntaxError")]
)
def test_a_fault_in_the_users_module_shows_their_line_and_none_of_ours(terminal, line, error):
    terminal.write("broken.py", f"import os\n{line}\n")
    message = terminal.run("-A", "broken", "list", status=2).stderr
    assert 'broken.py", line 2' in message
    assert line in message
    assert error in message
    assert message.count('File "') == 1


def test_a_bad_option_in_code_is_one_message_with_its_line(terminal):
    terminal.write("bad.py", APP.format(name="app").replace(".task", ".task(cron='@daily', timezone='Europe/Berln')"))
    message = terminal.refused("-A", "bad", "list")
    assert "bad.py, line 4" in message
    assert "Europe/Berlin" in message


@pytest.mark.parametrize("command", ["list", "status", "worker", "run", "health"])
def test_an_empty_folder_says_how_to_start_and_stays_empty(terminal, command):
    assert "create-task" in terminal.refused(command)
    assert list(terminal.folder.iterdir()) == []


def test_a_worker_without_the_app_is_refused_rather_than_retire_its_tasks(terminal):
    terminal.write("chore.py", APP.format(name="app"))
    terminal.run("-A", "chore", "list")
    assert "no tasks to run" in terminal.refused("worker")
    assert [task["name"] for task in terminal.json("list")] == ["hello"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--database-url", "postgress://me:hunter2@127.0.0.1/db"], "Did you mean 'postgres'?"),
        (["--database-url", "hunter2"], "cannot be read"),
        (["--redis-url", "hunter2"], "Redis URL"),
        (["--concurrency", "0"], "concurrency must be a number above 0"),
        (["--threshold", "max_lock=3"], "Did you mean 'max_locks'?"),
        (["--threshold", "max_locks=few"], "max_locks"),
        (["--alert-url", "hunter2"], "URL"),
        (["--name", "other"], "names its app 'own'"),
    ],
)
def test_a_worker_refuses_bad_settings_before_it_stores_anything(terminal, flags, message):
    terminal.write("chore.py", APP.format(name="app").replace("Scheduler()", "Scheduler(name='own')"))
    refusal = terminal.refused("worker", "-A", "chore", "--time-limit", 0, *flags)
    assert message in refusal
    assert "hunter2" not in refusal
    assert terminal.databases() == []
