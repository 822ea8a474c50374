"""Alert rules, each with the series on which it must fire and those on which it must not."""

from typing import Any

from msgspec import Struct

from tickwatch_dashboards.grafana import levels

# Every case has two nodes, so that a rule which fired once for each would fail its test.
NODES = ("a:8425", "b:8425")
JOB = "tickwatch"


class Rule(Struct, frozen=True, kw_only=True):
    """`bad` and `good` map a series, where NODE stands for a node's labels, to promtool's values at 10 s steps."""

    name: str
    expr: str
    summary: str
    bad: dict[str, str]
    good: dict[str, str]
    severity: str = "warning"
    hold: str = levels.CONFIRM
    labels: dict[str, str] = {}
    per_node: bool = False
    # The series of a rule on a counter, which is also tested with gaps in scraping.
    counter: str | None = None

    @property
    def annotations(self) -> dict[str, str]:
        return {"summary": self.summary, "runbook": f"docs/runbook.md#{self.name.lower()}"}


def _gauge(name: str, expr: str, summary: str, series: str, bad: float, good: float, **rest: Any) -> Rule:
    """The good case also holds a blip, which must pass unremarked."""
    blip = f"{good}+0x16 {bad}+0x2"
    return Rule(name=name, expr=expr, summary=summary, bad={series: f"{bad}+0x20"}, good={series: blip}, **rest)


def _check(name: str, check: str, summary: str, severity: str = "warning") -> Rule:
    expr = f'max by (job) (tickwatch_health_check_status{{check="{check}"}}) >= {levels.WARNING}'
    series = f'tickwatch_health_check_status{{NODE,check="{check}"}}'
    return _gauge(name, expr, summary, series, levels.WARNING, 0, severity=severity)


def _counter(name: str, metric: str, summary: str, labels: dict[str, str], only: str = "") -> Rule:
    """A process may count something before its first scrape, which `increase` alone would never see."""
    chosen, window = f"{metric}{{{only}}}" if only else metric, levels.WINDOW
    # A plain `offset` would find nothing where a scrape was missed, and the old count would pass for a new one.
    earlier = f"last_over_time({chosen}[{levels.MEMORY}] offset {window})"
    grown = f"increase({chosen}[{window}]) > 0 or ({chosen} > 0 unless {chosen} == {earlier})"
    series = f"{metric}{{{','.join(filter(None, ['NODE', only, *(f'{k}={v!r}' for k, v in labels.items())]))}}}"
    return Rule(
        name=name,
        expr=f"sum by ({', '.join(['job', *labels])}) ({grown})",
        summary=summary,
        bad={series: "_x15 3+0x5"},
        good={series: "0+0x20"},
        hold="0s",
        counter=series,
        labels=labels,
    )


_BUILD, _UP = "tickwatch_build_info{NODE}", "up{NODE}"
# The checks that a rule of their own covers.
_COVERED = "repository|ticks|queue|workers|loops|success_rate|schedules|cache"

RULES = [
    Rule(
        name="TickwatchAbsent",
        expr="(max by (job) (max_over_time(tickwatch_build_info[1h])) unless max by (job) (tickwatch_build_info))"
        " or absent_over_time(tickwatch_build_info[1h])",
        summary="No Tickwatch node is being scraped, so tasks may not be running.",
        severity="critical",
        bad={_BUILD: "1+0x5 stale"},
        good={_BUILD: "1+0x20"},
    ),
    Rule(
        name="TickwatchNodeDown",
        expr="up == 0 and on (job) max by (job) (tickwatch_build_info)",
        summary="Node {{ $labels.instance }} does not answer scrapes, while others do.",
        bad={_UP: "0+0x20", f'tickwatch_build_info{{job="{JOB}",instance="c:8425"}}': "1+0x20"},
        good={_UP: "1+0x20", _BUILD: "1+0x20", 'up{job="other",instance="d:80"}': "0+0x20"},
        per_node=True,
    ),
    _gauge(
        "TickwatchDatabaseDown",
        "min by (job) (tickwatch_database_up) == 0",
        "At least one node cannot read or write the database.",
        "tickwatch_database_up{NODE}",
        0,
        1,
        severity="critical",
    ),
    _gauge(
        "TickwatchNoWorkers",
        'max by (job) (tickwatch_worker_slots{kind="sync"}) == 0 unless max by (job) (tickwatch_maintenance) == 1',
        "No live worker runs jobs.",
        'tickwatch_worker_slots{NODE,kind="sync"}',
        0,
        16,
        severity="critical",
    ),
    _check("TickwatchTicksOverdue", "ticks", "Ticks are due and no scheduler is making jobs of them.", "critical"),
    _check("TickwatchQueueStuck", "queue", "Due jobs are waiting and their workers are finishing nothing.", "critical"),
    _check("TickwatchJobsUnserved", "workers", "Some task or due job has no live worker that can run it."),
    _check("TickwatchLoopStalled", "loops", "A background loop of a worker has stopped making progress.", "critical"),
    _check("TickwatchLowSuccessRate", "success_rate", "Too many recent executions have failed."),
    _check("TickwatchScheduleErrors", "schedules", "A task has a schedule that cannot be used, and does not fire."),
    _check("TickwatchRedisDown", "cache", "Redis does not answer, so reads go to the database."),
    _gauge(
        "TickwatchCheckFailing",
        f'max by (job, check) (tickwatch_health_check_status{{check!~"{_COVERED}"}}) >= {levels.WARNING}',
        "The health check {{ $labels.check }} does not pass. /health/scheduler gives the reason.",
        'tickwatch_health_check_status{NODE,check="locks"}',
        2,
        0,
        labels={"check": "locks"},
    ),
    Rule(
        name="TickwatchTaskFailing",
        expr="max by (job, task) (tickwatch_task_failing and tickwatch_task_enabled == 1"
        " unless tickwatch_task_failing_as_child) == 1",
        summary="The latest execution of {{ $labels.task }} failed.",
        bad={
            'tickwatch_task_failing{NODE,task="backup"}': "1+0x20",
            'tickwatch_task_enabled{NODE,task="backup"}': "1+0x20",
        },
        good={
            'tickwatch_task_failing{NODE,task="backup"}': "1+0x10 0+0x10",
            'tickwatch_task_enabled{NODE,task="backup"}': "1+0x20",
            'tickwatch_task_failing{NODE,task="shelved"}': "1+0x20",
            'tickwatch_task_enabled{NODE,task="shelved"}': "0+0x20",
            'tickwatch_task_failing{NODE,task="child"}': "1+0x20",
            'tickwatch_task_enabled{NODE,task="child"}': "1+0x20",
            'tickwatch_task_failing_as_child{NODE,task="child"}': "1+0x20",
        },
        labels={"task": "backup"},
    ),
    _counter(
        "TickwatchJobsFailed",
        "tickwatch_root_jobs_failed_total",
        "Jobs of {{ $labels.task }} have failed their last attempt.",
        {"task": "backup"},
    ),
    _counter(
        "TickwatchTicksMissed",
        "tickwatch_skipped_ticks_total",
        "Ticks of {{ $labels.task }} were missed, as when no scheduler is up.",
        {"task": "backup"},
        'reason="missed"',
    ),
    _counter(
        "TickwatchLoopErrors",
        "tickwatch_loop_errors_total",
        "Steps of the {{ $labels.loop }} loop have raised errors.",
        {"loop": "ticks"},
    ),
    _counter("TickwatchEventsDropped", "tickwatch_events_dropped_total", "A slow receiver has missed events.", {}),
]


def rule_file() -> dict[str, Any]:
    rules = [
        {
            "alert": rule.name,
            "expr": rule.expr,
            "for": rule.hold,
            "labels": {"severity": rule.severity},
            "annotations": rule.annotations,
        }
        for rule in RULES
    ]
    return {"groups": [{"name": "tickwatch", "rules": rules}]}


def rule_tests() -> dict[str, Any]:
    cases = []
    for rule in RULES:
        each = [{"instance": node} for node in NODES] if rule.per_node else [{}]
        cases.append(_case(rule, "fires", rule.bad, [{"job": JOB, **rule.labels, **node} for node in each]))
        cases.append(_case(rule, "stays quiet", rule.good, []))
        if rule.counter:
            fired = [{"job": JOB, **rule.labels}]
            cases += [
                _case(rule, "stays quiet after a missed scrape", {rule.counter: "1x120 stale 1x60"}, [], "25m10s"),
                _case(rule, "stays quiet after a long gap", {rule.counter: "1x60 stale _x60 1x60"}, [], "22m"),
                _case(rule, "fires for a rise in a long gap", {rule.counter: "1x60 stale _x60 2x60"}, fired, "22m"),
            ]
    cases.append(_case(RULES[0], "fires when nothing was ever scraped", {}, [{}]))
    return {"rule_files": ["rules.yml"], "evaluation_interval": "10s", "tests": cases}


def _case(
    rule: Rule, outcome: str, series: dict[str, str], alerts: list[dict[str, str]], at: str = "3m"
) -> dict[str, Any]:
    inputs = {
        name.replace("NODE", f'job="{JOB}",instance="{node}"'): values
        for name, values in series.items()
        for node in NODES
    }
    expected = []
    for labels in alerts:
        summary = rule.summary
        for name, value in labels.items():
            summary = summary.replace(f"{{{{ $labels.{name} }}}}", value)
        expected.append(
            {
                "exp_labels": labels | {"severity": rule.severity},
                "exp_annotations": rule.annotations | {"summary": summary},
            }
        )
    return {
        "name": f"{rule.name} {outcome}",
        "interval": "10s",
        "input_series": [{"series": name, "values": values} for name, values in inputs.items()],
        "alert_rule_test": [{"eval_time": at, "alertname": rule.name, "exp_alerts": expected}],
    }
