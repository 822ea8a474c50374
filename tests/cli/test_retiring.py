"""Sources as the command line finds them, across ordinary deploys."""


def module(*names):
    tasks = "".join(f"@app.task(every=3600)\ndef {name}(): ...\n" for name in names)
    return f"from tickwatch import Scheduler\napp = Scheduler()\n{tasks}"


def test_each_source_retires_only_its_own_tasks_across_release_folders(terminal):
    env = {"TICKWATCH_DATABASE_URL": f"sqlite:///{terminal.folder / 'shared.db'}"}

    def current():
        return [task["name"] for task in terminal.json("list", env=env)]

    terminal.write("1/tasks.py", module("backup", "legacy", "moved"))
    terminal.write("1/tickwatch.toml", '[tasks.ping]\ncommand = ["true"]\n')
    terminal.write("2/tasks.py", module("backup") + "import more\n")
    terminal.write("2/more.py", "from tasks import app\n@app.task(every=3600)\ndef moved(): ...\n")
    terminal.write("2/tickwatch.toml", "")
    terminal.write("mail.py", module("send"))
    terminal.write("crontab", "# tickwatch: name=line\n@yearly true\n")

    terminal.run("-A", "tasks", "run", cwd="1", env=env)
    terminal.run("-A", "mail", "run", env=env)
    terminal.run("--crontab", "crontab", "run", env=env)
    assert current() == ["backup", "legacy", "line", "moved", "ping", "send"]
    terminal.run("-A", "tasks.py", "run", cwd="2", env=env)
    assert current() == ["backup", "line", "moved", "send"]

    assert "would bring it back" in terminal.run("-A", "mail", "retire", "send", env=env, status=1).stderr
    assert "send is retired" in terminal.out("retire", "send", env=env)
    assert current() == ["backup", "line", "moved"]
