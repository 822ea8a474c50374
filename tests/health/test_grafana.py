import json
import re
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.apps import imported_app
from tests.support.nodes import Node
from tests.support.servers import Prometheus, find_program
from tests.support.waiting import wait_until
from tickwatch_dashboards.grafana.rules import RULES
from tickwatch_health.grading import BUILT_IN

ROOT = Path(__file__).parents[2]
GRAFANA = ROOT / "grafana"
DASHBOARDS = [json.loads(path.read_text()) for path in sorted(GRAFANA.glob("dashboards/*.json"))]
PANELS = [panel for dashboard in DASHBOARDS for panel in dashboard["panels"]]

TASKS = """
@app.task(every=0.5)
def pulse(): pass

@app.task
def work(): pass

@app.task(max_attempts=2, retry_delay=0)
def broken(): raise ValueError
"""


def test_the_committed_files_are_current(tmp_path):
    def files(folder):
        return {path.relative_to(folder): path.read_text() for path in folder.rglob("*.*")}

    subprocess.run([sys.executable, "-m", "tickwatch_dashboards.grafana", tmp_path], check=True)
    assert files(GRAFANA) == files(tmp_path), "Run: python -m tickwatch_dashboards.grafana"


@pytest.mark.parametrize("arguments", ["test rules rules.test.yml", "check config prometheus.yml"])
def test_promtool_passes(arguments):
    command = [find_program("promtool", package="prometheus"), *arguments.split()]
    result = subprocess.run(command, cwd=GRAFANA / "prometheus", capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_panel_has_a_description_a_unit_and_the_chosen_data_source():
    assert len(DASHBOARDS) == 3
    for panel in PANELS:
        assert panel["description"]
        assert panel["fieldConfig"]["defaults"]["unit"]
        assert {each["datasource"]["uid"] for each in (panel, *panel["targets"])} == {"${datasource}"}


def test_every_rule_and_check_has_a_runbook_entry():
    headings = set(re.findall(r"^### `?(\w+)", (ROOT / "docs/runbook.md").read_text(), re.MULTILINE))
    assert {rule.name for rule in RULES} | set(BUILT_IN) <= headings


def expanded(expr):
    for name, value in {"$job": "tickwatch", "$task": "pulse", "$__rate_interval": "1m", "$__range": "1h"}.items():
        expr = expr.replace(name, value)
    return expr


# One test, because under pytest-xdist each process would start its own copy of a shared fixture.
def test_a_real_prometheus_sees_two_nodes_as_one_fleet(tmp_path, sqlite_url):
    with ExitStack() as stack:
        module = stack.enter_context(imported_app(tmp_path, sqlite_url, TASKS))
        nodes = [stack.enter_context(Node(tmp_path, "-A", module.__name__, "serve")) for _ in range(2)]
        urls = [node.wait_ready().url for node in nodes]
        prometheus = stack.enter_context(Prometheus(urls, [GRAFANA / "prometheus/rules.yml"]))
        wait_until(lambda: len(prometheus.query("tickwatch_build_info")) == 2)
        jobs = [task.enqueue() for task in [module.work] * 30 + [module.broken] * 3]
        module.work.using(delay=3600).enqueue_many([{}] * 7)
        wait_until(lambda: all(module.app.jobs.get(job.id).finished for job in jobs))

        every_panel_has_data(prometheus)
        fleet_gauges_are_counted_once(prometheus)
        module.app.tasks.disable("pulse")
        counts_equal_the_rows(prometheus, module.app)
        rules_see_the_failing_task_once(prometheus, nodes[0])


def every_panel_has_data(prometheus):
    empty = {expanded(target["expr"]) for panel in PANELS for target in panel["targets"]}

    def all_answered():
        empty.difference_update([expr for expr in empty if any(s["value"][1] != "NaN" for s in prometheus.query(expr))])
        return not empty

    wait_until(all_answered, message=lambda: f"data for {empty}")
    variables = [each["query"] for board in DASHBOARDS for each in board["templating"]["list"][1:]]
    for source, label in (re.fullmatch(r"label_values\((.*), (\w+)\)", query).groups() for query in variables):
        assert label in prometheus.query(expanded(source))[0]["metric"]


def fleet_gauges_are_counted_once(prometheus):
    def shown(title, **labels):
        (expr,) = [panel["targets"][0]["expr"] for panel in PANELS if panel["title"] == title]
        return [s["value"][1] for s in prometheus.query(expanded(expr)) if labels.items() <= s["metric"].items()]

    wait_until(lambda: shown("Workers") == shown("Nodes") == ["2"])
    wait_until(lambda: shown("Failing tasks") == ["1"])
    wait_until(lambda: shown("Queue depth", state="scheduled") == ["7"])


def counts_equal_the_rows(prometheus, app):
    def counted():
        found = prometheus.query("sum by (task, status) (tickwatch_executions_total) > 0")
        return {(each["metric"]["task"], each["metric"]["status"]): int(each["value"][1]) for each in found}

    def rows():
        return Counter((each.task, each.status) for each in app.repository.history.executions(None, 1000))

    wait_until(lambda: counted() == rows(), message=lambda: f"{counted()} to equal {rows()}")
    assert (counted()["work", "success"], counted()["broken", "failed"]) == (30, 6)


def rules_see_the_failing_task_once(prometheus, node):
    for name in ("TickwatchJobsFailed", "TickwatchTaskFailing"):
        alerts = wait_until(lambda name=name: prometheus.query(f'ALERTS{{alertname="{name}"}}'))
        assert [alert["metric"]["task"] for alert in alerts] == ["broken"]
    exposed = node.get("/metrics").text
    for metric in {name for rule in RULES for name in re.findall(r"tickwatch_\w+", rule.expr)}:
        assert f"# TYPE {metric} " in exposed
