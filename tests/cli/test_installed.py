"""Tickwatch as users get it: built, and installed far from the checkout."""

import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from tests.support.nodes import Node, run_cli

ROOT = Path(__file__).parents[2]
PIP = (sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check")
OFFLINE = ("--no-deps", "--no-index", "--no-build-isolation", "--no-cache-dir")

USERS_SCHEDULER = """
    import health, tickwatch

    app = tickwatch.Scheduler()

    @app.task(every=0.2)
    def pulse():
        print(health.WORD, "from", tickwatch.__file__)
"""


def call(*command, cwd=None):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_serves_an_app_with_its_own_scheduler_and_health_modules(terminal, tmp_path, origin):
    source, home = tmp_path / "source", tmp_path / "venv"
    for folder in ("scheduler", "health", "dashboards", "service"):
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / file, source)
    if origin == "git":
        git = ("git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false")
        for command in (["init"], ["add", "."], ["commit", "-m", "Copy"]):
            call(*git, *command, cwd=source)
        requirement = f"git+{source.as_uri()}"
    else:
        call(*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, source)
        [requirement] = tmp_path.glob("*.whl")
    venv.create(home, symlinks=True)
    [packages] = home.glob("lib/*/site-packages")
    # This lends the dependencies. The .pth files in that folder, one of which leads to the checkout, are not read.
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    call(home / "bin/python", *PIP[1:], "install", *OFFLINE, "--no-compile", "--ignore-installed", requirement)
    shutil.rmtree(source)
    [entry_points] = packages.glob("tickwatch-*/entry_points.txt")
    assert "[pytest11]\ntickwatch = tickwatch_service.pytest_plugin" in entry_points.read_text()

    terminal.write("site/scheduler.py", USERS_SCHEDULER)
    terminal.write("site/health.py", "WORD = 'mine'")
    command = [home / "bin/tickwatch"]
    with Node(tmp_path / "site", "-A", "scheduler", "serve", command=command) as node:
        assert Path(node.wait_for(r"mine from (\S+)\n")[1]).is_relative_to(packages)
        node.wait_for("pulse succeeded")
        for path in ("/", "/health/scheduler", "/api/tasks"):
            assert node.get(path).status_code == 200
        assert 'task="pulse"' in node.get("/metrics").text
        assert node.stop() == 0
    assert run_cli(tmp_path / "site", "create-task", "more", command=command).returncode == 0
