"""The deployment files, held to the product and to each other without Docker."""

import configparser
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from tests.support.nodes import Node
from tests.support.servers import find_program
from tickwatch.config import variable_of
from tickwatch.worker.configuration import WorkerConfiguration
from tickwatch_service.settings import SETTINGS

ROOT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((ROOT / "compose.yaml").read_text())["services"]
POD = next(yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text()))["spec"]["template"]["spec"]


def instructions(name):
    return re.findall(rf"(?m)^{name} (.*)$", (ROOT / "Dockerfile").read_text().replace("\\\n", ""))


def test_the_images_command_serves_the_example_passes_its_checks_and_stops_on_sigterm(tmp_path):
    folder = shutil.copytree(ROOT / "examples", tmp_path / "app", ignore=shutil.ignore_patterns("data", "__pycache__"))
    assert json.loads(instructions("ENTRYPOINT")[0]) == ["tini", "--", "tickwatch"]
    _, *check = json.loads(instructions("HEALTHCHECK")[0].partition("CMD")[2])

    with Node(folder, *json.loads(instructions("CMD")[0])) as node:
        node.wait_ready()
        env = os.environ | {"TICKWATCH_PORT": node.url.rpartition(":")[2]}

        def healthy():
            return subprocess.run([sys.executable, *check], env=env, capture_output=True).returncode == 0

        assert healthy()
        for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
            assert node.get(POD["containers"][0][probe]["httpGet"]["path"]).status_code == 200
        assert node.stop() == 0
        assert not healthy()


def test_the_image_is_not_root_and_is_given_all_that_it_copies():
    allowed = {line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")}
    copies = [line.split()[:-1] for line in instructions("COPY") if "--from" not in line]
    copied = {word for words in copies for word in words if not word.startswith("--")}
    packages = re.findall(r'"(\w+)/tickwatch\w*"', (ROOT / "pyproject.toml").read_text())

    assert set(packages) < copied == allowed
    assert all((ROOT / name).exists() for name in copied)
    assert instructions("USER") == ["10001:10001"]


def test_compose_publishes_on_loopback_only_and_uses_real_files_settings_and_hosts():
    for service in SERVICES.values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
        assert all((ROOT / v.partition(":")[0]).exists() for v in service.get("volumes", []) if v.startswith("."))
    assert set(SERVICES["tickwatch"]["environment"]) <= set(map(variable_of, SETTINGS))

    prometheus = yaml.safe_load((ROOT / "grafana/prometheus/prometheus.yml").read_text())
    [alertmanager] = prometheus["alerting"]["alertmanagers"][0]["static_configs"][0]["targets"]
    assert {alertmanager.partition(":")[0], *prometheus["scrape_configs"][0]["dns_sd_configs"][0]["names"]} <= {
        *SERVICES
    }


def test_every_secret_of_compose_is_made_once_at_random_and_kept_private(tmp_path):
    script = shutil.copytree(ROOT / "deploy", tmp_path / "deploy") / "make-env.sh"
    made = []
    for _ in range(2):
        subprocess.run([script], check=True, capture_output=True)
        made.append(dict(line.split("=") for line in (tmp_path / ".env").read_text().split()))

    assert made[0] == made[1]
    assert set(made[0]) == set(re.findall(r"\$\{(\w+):\?", (ROOT / "compose.yaml").read_text()))
    assert len({value for value in made[0].values() if len(value) == 48}) == len(made[0])
    assert (tmp_path / ".env").stat().st_mode & 0o077 == 0
    for service in SERVICES.values():
        for name, value in service.get("environment", {}).items():
            assert "${" in value or not re.search("PASSWORD|TOKEN|DATABASE_URL", name)


def test_every_manager_waits_longer_than_the_grace_period():
    unit = configparser.ConfigParser()
    unit.read(ROOT / "deploy/tickwatch.service")
    waits = [
        int(unit["Service"]["TimeoutStopSec"]),
        int(SERVICES["tickwatch"]["stop_grace_period"].removesuffix("s")),
        POD["terminationGracePeriodSeconds"],
    ]
    assert min(waits) >= WorkerConfiguration().grace + 10
    assert unit["Service"]["KillMode"] == "mixed"


def test_alertmanager_accepts_its_config():
    amtool = find_program("amtool", package="prometheus-alertmanager")
    checked = subprocess.run([amtool, "check-config", ROOT / "deploy/alertmanager.yml"], capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout
