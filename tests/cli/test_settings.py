import re
from pathlib import Path

import pytest

from tickwatch import ConfigurationError
from tickwatch_service.settings import SETTINGS, flags_of
from tickwatch_service.sources import mistyped_variables, resolve_settings

TASK = '[tasks.hello]\ncommand = ["true"]\ncron = "@daily"\n'


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_flag_beats_a_variable_which_beats_the_file(terminal, monkeypatch):
    terminal.write("tickwatch.toml", 'port = 1\nconcurrency = 1\ngrace = "1m"\n[defaults]\ntimeout = 1\npriority = 1')
    monkeypatch.setenv("TICKWATCH_PORT", "2")
    monkeypatch.setenv("TICKWATCH_CONCURRENCY", "2")
    monkeypatch.setenv("TICKWATCH_GRACE", "")
    settings = resolve_settings({"port": "3", "defaults": ["timeout=3"]})
    assert (settings.port, settings.concurrency, settings.grace) == (3, 2, 60)
    assert settings.defaults == {"timeout": "3", "priority": 1}


def test_lists_in_variables_are_split_but_urls_keep_their_own_commas(monkeypatch):
    monkeypatch.setenv("TICKWATCH_QUEUE", "mail, reports")
    monkeypatch.setenv("TICKWATCH_ALERT_URLS", "mailto://a?to=b,c,json://d http://e")
    settings = resolve_settings({})
    assert settings.queue == ("mail", "reports")
    assert settings.alert_urls == ("mailto://a?to=b,c", "json://d", "http://e")


def test_the_variables_of_a_kubernetes_service_do_no_harm(monkeypatch):
    monkeypatch.setenv("TICKWATCH_PORT", "tcp://127.0.0.1:80")
    monkeypatch.setenv("TICKWATCH_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("TICKWATCH_QUEUES", "mail")
    assert resolve_settings({}).port == 8425
    [warning] = mistyped_variables()
    assert "TICKWATCH_QUEUES" in warning
    assert warning.endswith("TICKWATCH_QUEUE?")


def test_a_bad_value_names_where_it_came_from(monkeypatch):
    monkeypatch.setenv("TICKWATCH_CONCURRENCY", "many")
    with pytest.raises(ConfigurationError, match="TICKWATCH_CONCURRENCY must be a whole number"):
        resolve_settings({})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("concurency = 2", "no setting 'concurency'. Did you mean 'concurrency'?"),
        ("port = 70000", "port must be from 0 to 65535"),
        ('grace = "soon"', "grace must be a duration"),
        ('log_format = "xml"', "Choose from text, json"),
        ("token = 12345", "token must be text."),
        ("app = ", "is not valid TOML"),
        ("tasks = 1", "[tasks.NAME]"),
        ("[defaults]\ntimout = 1\n" + TASK, "Did you mean 'timeout'?"),
        ('[tasks.a]\ncomand = ["true"]', "Did you mean 'command'?"),
        (TASK + "max_atempts = 2", "Did you mean 'max_attempts'?"),
        ('[tasks.a]\ncommand = "ls -l"', "must be a list of arguments"),
        ('[tasks.a]\ncron = "@daily"', "exactly one of command, url and call"),
        ('[tasks.a]\ncommand = ["true"]\ncron = "61 * * * *"', "61"),
        ('[tasks.a]\ncall = "nowhere:run"', "no module 'nowhere'"),
        ('registered_tasks = ["json:JSONDecoder"]', "not a subclass of ScheduledTask"),
        ('app = "é"'.encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_a_bad_config_file_gets_one_message_and_stores_nothing(terminal, text, message):
    terminal.write("tickwatch.toml", text)
    assert message in terminal.refused("list")
    assert terminal.databases() == []


def test_a_config_file_saved_on_windows_reads_the_same(terminal):
    terminal.write("tickwatch.toml", b"\xef\xbb\xbf" + TASK.replace("\n", "\r\n").replace(" = ", "\t=\t").encode())
    assert [(task["name"], task["options"]["cron"]) for task in terminal.json("list")] == [("hello", "@daily")]


def test_the_nearest_config_file_is_found_and_the_database_lies_beside_it(terminal):
    terminal.write("pyproject.toml", TASK.replace("[tasks", "[tool.tickwatch.tasks"))
    terminal.write("deep/pyproject.toml", '[project]\nname = "other"')
    assert [task["name"] for task in terminal.json("list", cwd="deep")] == ["hello"]
    assert terminal.databases() == ["tickwatch.db"]


def test_paths_in_a_config_file_are_relative_to_it(terminal):
    terminal.write("etc/own.toml", 'database_url = "sqlite:///jobs.db"\napp = "code.d/chores.py"')
    terminal.write("etc/code.d/chores.py", "import tickwatch\napp = tickwatch.Scheduler()")
    assert str(terminal.folder / "etc/jobs.db") in terminal.out("--config", "etc/own.toml", "migrate")


def test_only_a_flag_overrides_a_database_in_code(terminal, caplog):
    terminal.write("own.py", "import tickwatch\napp = tickwatch.Scheduler('sqlite:///code.db')")
    env = {"TICKWATCH_APP": "own", "TICKWATCH_DATABASE_URL": "sqlite:///variable.db"}
    terminal.run("migrate", env=env)
    assert terminal.databases() == ["code.db"]
    assert "database_url setting is ignored" in caplog.text
    terminal.run("migrate", "--database-url", "sqlite:///flag.db", env=env)
    assert terminal.databases() == ["code.db", "flag.db"]


def test_a_module_that_uses_its_app_on_import_reaches_the_configured_database(terminal):
    terminal.write("eager.py", "import tickwatch\napp = tickwatch.Scheduler()\napp.enqueue('later')")
    terminal.write("tickwatch.toml", 'app = "eager"\ndatabase_url = "sqlite:///chosen.db"')
    assert [job["task"] for job in terminal.json("jobs", "list")["jobs"]] == ["later"]
    assert terminal.databases() == ["chosen.db"]


def test_defaults_reach_decorated_tasks_here_and_in_children(terminal):
    source = """
        from tickwatch import Scheduler
        app = Scheduler(defaults={"priority": 5})

        @app.task(timeout=9)
        def first():
            return second.using(delay=3600).enqueue().queue

        @app.task
        def second(): ...
    """
    terminal.write("chain.py", source)
    terminal.write("tickwatch.toml", 'app = "chain"\n[defaults]\nqueue = "bulk"\ntimeout = "2m"\npriority = 1')
    options = [task["options"] for task in terminal.json("list")]
    assert [(each["queue"], each["timeout"], each["priority"]) for each in options] == [
        ("bulk", 9, 5),
        ("bulk", 120, 5),
    ]
    assert terminal.json("run", "--task", "first")["jobs"][0]["result"] == "bulk"


def test_the_manual_lists_every_setting_with_its_flag():
    manual = (Path(__file__).parents[2] / "docs/configuration.md").read_text()
    missing = [name for name in SETTINGS if not re.search(rf"\| `{name}` \|.*`{flags_of(name)[0]}`", manual)]
    assert missing == []
