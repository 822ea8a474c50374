"""Whose definitions are in force, and when a task retires."""

import sqlite3
from contextlib import closing

import pytest

from tests.support.staging import beat
from tickwatch import ConflictError, Scheduler
from tickwatch.tasks.sources import file_source, module_source


@pytest.fixture
def deploy(sqlite_url, clock):
    """Make an app as if from this file, and start it as a daemon unless `worker` is None."""
    apps = []

    def deploy(worker, file, *names, **options):
        app = Scheduler(sqlite_url)
        app.configure(clock=clock)
        app.registry.source = module_source({"__file__": file})
        for name in names:
            app.task(name=name, **{"every": 60} | options)(lambda: None)
        apps.append(app)
        clock.advance(0.1)
        if worker:
            pulse(app, worker)
        return app

    yield deploy
    for app in apps:
        app.close()


def pulse(app, worker):
    beat(app, worker, sources=app.tasks.definitions.sources())
    return app.tasks.sync(worker)


def current(app):
    return sorted(task.name for task in app.repository.tasks.declared())


@pytest.mark.parametrize("other", ["/srv/shop/mail.py", "/srv/blog/tasks.py"])
def test_a_worker_from_another_source_retires_nothing_and_both_keep_their_definitions(deploy, other):
    shop, mail = deploy("shop", "/srv/shop/tasks.py", "backup"), deploy("mail", other, "send")
    assert current(shop) == ["backup", "send"]
    assert [pulse(shop, "shop"), pulse(mail, "mail"), pulse(shop, "shop")] == [False] * 3
    deploy("shop 2", "/srv/shop/tasks.py", "backup", every=5)
    assert [pulse(shop, "shop"), pulse(mail, "mail")] == [False] * 2
    assert (mail.tasks.row("backup", fresh=True).options.every, current(mail)) == (5, ["backup", "send"])


def test_a_newer_release_in_a_new_folder_retires_what_it_lacks_and_logs_it(deploy, caplog):
    old = deploy("old", "/srv/releases/1/tasks.py", "backup", "legacy")
    new = deploy("new", "/srv/releases/2/tasks.py", "backup", "report")
    assert (pulse(old, "old"), current(new)) == (False, ["backup", "report"])
    assert caplog.messages == [
        "Task 'legacy' is retired, and makes no more ticks: module tasks no longer defines it in worker new."
    ]
    new.repository.fleet.leave("new")
    assert (pulse(old, "old"), current(old)) == (True, ["backup", "legacy"])


def test_a_task_of_two_sources_follows_the_newer_worker_and_outlives_either(deploy, caplog):
    shop, mail = deploy("shop", "/srv/shop.py", "shared", every=10), deploy("mail", "/srv/mail.py", "shared", every=20)
    assert (pulse(shop, "shop"), pulse(mail, "mail"), shop.tasks.row("shared", True).options.every) == (
        False,
        False,
        20,
    )
    deploy("mail 2", "/srv/mail.py", "send")
    assert (pulse(shop, "shop"), pulse(mail, "mail"), shop.tasks.row("shared", True).options.every) == (True, False, 10)
    assert (current(shop), caplog.messages) == (["send", "shared"], [])


def test_a_program_that_only_reads_retires_nothing(deploy):
    deploy("old", "/srv/tasks.py", "backup", "report").repository.fleet.leave("old")
    assert [task.name for task in deploy(None, "/srv/tasks.py", "report").tasks.list()] == ["backup", "report"]


def test_an_emptied_crontab_retires_its_lines_and_leaves_the_apps_tasks(deploy):
    app = deploy(None, "/srv/tasks.py", "backup", "line")
    app.registry.attribute(["line"], file_source("crontab", "/etc/crontab"))
    pulse(app, "both")
    assert current(deploy("app only", "/srv/tasks.py", "backup")) == ["backup", "line"]
    app.registry.replace(lambda handler: handler.name == "line", [])
    assert (pulse(app, "both"), current(app)) == (True, ["backup"])


def test_a_task_without_a_source_is_adopted_or_stays_until_an_operator_retires_it(deploy, caplog):
    old = deploy("old", "/srv/tasks.py", "backup", "legacy")
    old.repository.fleet.leave("old")
    with closing(sqlite3.connect(old.repository.location)) as connection, connection:
        connection.execute("UPDATE tickwatch_tasks SET source = NULL, digest = NULL")
    new, operator = deploy("new", "/srv/tasks.py", "backup"), deploy(None, "/srv/shell.py")
    assert current(new) == ["backup", "legacy"]
    with pytest.raises(ConflictError, match="Worker new defines task 'backup'"):
        operator.tasks.retire("backup")
    assert operator.tasks.retire("legacy").retired
    assert caplog.messages == ["Task 'legacy' is retired, and makes no more ticks: an operator retired it."]
    assert current(deploy("newer", "/srv/tasks.py", "other")) == ["other"]


def test_a_module_is_one_source_whether_it_is_imported_or_run():
    names = ("tasks", "__main__", "__mp_main__")
    assert len({module_source({"__name__": name, "__file__": "/srv/tasks.py"}) for name in names}) == 1
