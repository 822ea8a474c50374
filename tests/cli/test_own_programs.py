"""A plain `Scheduler()` in the user's program meets the command's worker in one database."""

import subprocess
import sys

import pytest

from tickwatch import ConfigurationError, Scheduler

WEB = """
    import os
    from tickwatch import Scheduler, Worker

    app = Scheduler()

    @app.task
    def chain():
        return app.enqueue("later").id

    if __name__ == "__main__":
        os.chdir("/")
        print(Worker(app).execute(["chain"])[0].state)
"""
SETTINGS = 'database-url = "sqlite:///jobs.db"\ntable_prefix = "own_"\nname = "shop"\ndefaults = { queue = "bulk" }'


@pytest.mark.parametrize(
    ("file", "text", "database", "queue"),
    [
        ("tickwatch.toml", SETTINGS, "jobs.db", "bulk"),
        ("pyproject.toml", f"[tool.tickwatch]\n{SETTINGS}", "jobs.db", "bulk"),
        ("tickwatch.toml", "", "tickwatch.db", "scheduler"),
    ],
)
def test_a_program_in_a_subfolder_enqueues_where_the_command_looks(terminal, monkeypatch, file, text, database, queue):
    terminal.write(file, text)
    monkeypatch.chdir(terminal.write("site/deep/file", "").parent)
    app = Scheduler()
    assert terminal.databases() == []
    app.task(name="mail")(lambda: None).enqueue()
    app.close()
    assert [(job["task"], job["queue"]) for job in terminal.json("jobs", "list")["jobs"]] == [("mail", queue)]
    assert terminal.databases() == [database]


def test_code_beats_a_variable_which_beats_the_file(terminal, monkeypatch):
    config = 'database_url = "sqlite:///file.db"\nredis_url = "redis://cache"\n[defaults]\npriority = 1\ntimeout = 1'
    monkeypatch.setenv("TICKWATCH_CONFIG", str(terminal.write("etc/own.toml", config)))
    monkeypatch.setenv("TICKWATCH_DATABASE_URL", f"sqlite:///{terminal.folder}/variable.db")
    monkeypatch.setenv("TICKWATCH_DEFAULTS", '{"timeout": 2, "queue": "variable"}')
    app = Scheduler(defaults={"queue": "code"})
    assert (app.defaults, app.cache.driver) == ({"priority": 1, "timeout": 2, "queue": "code"}, "redis")
    app.repository.migrate()
    app.close()
    assert terminal.databases() == ["variable.db"]


def test_children_use_their_workers_database_wherever_they_start(terminal):
    terminal.write("tickwatch.toml", 'database_url = "sqlite:///jobs.db"\ntable_prefix = "own_"')
    done = subprocess.run([sys.executable, terminal.write("web.py", WEB)], cwd=terminal.folder, capture_output=True)
    assert done.stdout == b"completed\n", done.stderr
    assert [job["task"] for job in terminal.json("jobs", "list")["jobs"]] == ["later", "chain"]


def test_a_named_config_file_hides_the_nearest_from_the_app_and_its_children(terminal):
    terminal.write("web.py", WEB)
    terminal.write("tickwatch.toml", SETTINGS)
    terminal.write("etc/own.toml", 'app = "web"')
    [job] = terminal.json("--config", "etc/own.toml", "-A", "web", "run", "--task", "chain")["jobs"]
    assert (job["state"], job["queue"], terminal.databases()) == ("completed", "scheduler", ["etc/tickwatch.db"])


@pytest.mark.parametrize(("text", "message"), [("app = ", "not valid TOML"), ("defaults = 1", "must be a table")])
def test_a_bad_file_is_an_error_and_not_another_database(terminal, monkeypatch, text, message):
    monkeypatch.chdir(terminal.write("tickwatch.toml", text).parent)
    with pytest.raises(ConfigurationError, match=message):
        Scheduler()


def test_an_app_can_be_made_in_a_folder_that_is_gone(tmp_path, monkeypatch):
    (folder := tmp_path / "old-release").mkdir()
    monkeypatch.chdir(folder)
    folder.rmdir()
    assert Scheduler().name == "default"
