"""With no config file, a program reaches the worker's tickwatch.db or is refused."""

import os
import subprocess
import sys

import pytest

TASKS = """
    from tickwatch import Scheduler

    def create_app():
        return Scheduler()

    app = {make}

    @app.task
    def work(): ...
"""
ENQUEUE = "from shop import tasks; tasks.work.enqueue(); print(tasks.app.repository.location)"


@pytest.fixture
def produce(terminal):
    terminal.write("project/shop/tasks.py", TASKS.format(make="Scheduler()"))

    def run(folder, code=ENQUEUE):
        (cwd := terminal.folder / folder).mkdir(parents=True, exist_ok=True)
        env = os.environ | {"PYTHONPATH": str(terminal.folder / "project")}
        return subprocess.run([sys.executable, "-c", code], cwd=cwd, env=env, capture_output=True, text=True)

    return run


@pytest.mark.parametrize("make", ["Scheduler()", "create_app()"])
def test_a_producer_in_another_folder_reaches_the_workers_database(terminal, produce, make):
    terminal.write("project/shop/tasks.py", TASKS.format(make=make))
    terminal.run("-A", "shop.tasks", "migrate", cwd="project")
    assert (produce("elsewhere").stderr, terminal.databases()) == ("", ["project/tickwatch.db"])
    assert [job["task"] for job in terminal.json("jobs", "list", cwd="project/shop")["jobs"]] == ["work"]


def test_a_program_without_the_apps_code_finds_the_database_above_it(terminal, produce):
    assert "Starting a new database" in produce("project").stderr
    assert produce("project/scripts", "import tickwatch; tickwatch.Scheduler().enqueue('work')").stderr == ""
    assert terminal.databases() == ["project/tickwatch.db"]


def test_only_a_worker_starts_a_database_away_from_the_code(terminal, produce):
    assert "Start this program in the worker's folder" in produce("data").stderr
    assert terminal.databases() == []
    terminal.run("-A", "../project/shop/tasks.py", "run", cwd="data")
    assert "Start this program in the worker's folder" in produce("elsewhere").stderr
    assert (produce("data").stderr, terminal.databases()) == ("", ["data/tickwatch.db"])


def test_neither_of_two_databases_is_abandoned(terminal, produce):
    for folder in ("project", "data"):
        terminal.write(f"{folder}/tickwatch.db", "")
    error = produce("data").stderr
    assert all(f"{terminal.folder / folder}/tickwatch.db" in error for folder in ("project", "data"))


def test_a_project_inside_another_has_its_own_database(terminal, produce):
    terminal.write("tickwatch.db", "")
    terminal.write("project/pyproject.toml", "")
    assert produce("project").stdout.strip() == str(terminal.folder / "project/tickwatch.db")
