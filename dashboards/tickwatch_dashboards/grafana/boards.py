"""The three dashboards. Each opens with a row of figures that says whether anything is wrong."""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from tickwatch_dashboards.grafana import levels
from tickwatch_dashboards.grafana.panels import (
    GRADES,
    Panel,
    above,
    below,
    board,
    figure,
    fleet,
    graph,
    increase,
    listing,
    quantiles,
    rate,
    series,
)

_TASK = 'task="$task"'
_FAILED = 'status=~"failed|timeout|lost"'
_OK_OR_FAILING = {0: ("ok", "green"), 1: ("failing", "red")}


def _activity(*matchers: str) -> list[Panel]:
    """The graphs that are the same for all tasks and for one."""
    return [
        graph(
            "Executions",
            "Attempts that ended, by how, on the nodes that are scraped.",
            {"{{status}}": rate("executions_total", *matchers, by="status")},
            "ops",
        ),
        graph(
            "Skipped ticks",
            "Ticks that made no job. `tickwatch why TASK --at TIME` explains any one of them.",
            {"{{reason}}": rate("skipped_ticks_total", *matchers, by="reason")},
            "ops",
        ),
        graph(
            "Duration",
            "Time taken by an attempt, estimated from buckets. With tracing on, each dot is a trace.",
            quantiles("execution_duration_seconds", *matchers),
            "s",
            exemplars=True,
        ),
        graph(
            "Lag",
            "Time from when an attempt was due until it started, estimated from buckets.",
            quantiles("execution_lag_seconds", *matchers),
            "s",
        ),
        graph(
            "Jobs",
            "Jobs stored, attempts that will be repeated, and jobs that failed for good.",
            {
                "stored": rate("jobs_dispatched_total", *matchers),
                "retried": rate("retries_total", *matchers),
                "failed for good": rate("jobs_failed_total", *matchers),
            },
            "ops",
        ),
    ]


def overview() -> Dashboard:
    panels = [
        figure(
            "Health", "The worst grade on any node. /health/scheduler says why.", fleet("health_status"), words=GRADES
        ),
        figure(
            "Success rate",
            "Share of recent executions across the fleet that succeeded.",
            f"min({series('recent_success_ratio')})",
            "percentunit",
            below(levels.SUCCESS_RATIO),
        ),
        figure(
            "Failing tasks",
            "Tasks whose latest execution failed.",
            f"sum({fleet('task_failing', by='task')})",
            steps=above(1),
        ),
        figure(
            "Tick delay",
            "How overdue the oldest tick is that has not become a job.",
            fleet("tick_delay_seconds"),
            "s",
            above(levels.TICK_DELAY),
        ),
        figure("Workers", "Workers with a recent heartbeat, scraped or not.", fleet("workers"), steps=below(1)),
        figure(
            "Maintenance",
            "While it is on, only tasks that opt in fire or start.",
            fleet("maintenance"),
            words={0: ("off", "green"), 1: ("on", "orange")},
        ),
        listing(
            "Checks", "The worst grade of each check.", fleet("health_check_status", by="check"), "Grade", words=GRADES
        ),
        listing(
            "Tasks",
            "How each task's latest execution went, failures first.",
            fleet("task_failing", by="task"),
            "Latest execution",
            words=_OK_OR_FAILING,
        ),
        listing(
            "Most failures",
            "Attempts that failed, timed out or were lost in the time range.",
            f"topk(20, {increase('executions_total', _FAILED, by='task')})",
            "Failures",
        ),
        *_activity(),
        graph(
            "Health over time",
            "The grade on each node: 0 healthy, 1 warning, 2 degraded, 3 critical.",
            {"{{instance}}": fleet("health_status", by="instance")},
            line=levels.WARNING,
        ),
    ]
    return board("overview", "Overview", "Whether anything is failing, late, stuck or not running.", panels)


def task() -> Dashboard:
    panels = [
        figure("Latest execution", "How the latest attempt went.", fleet("task_failing", _TASK), words=_OK_OR_FAILING),
        figure(
            "State",
            "A disabled task's ticks make no jobs.",
            fleet("task_enabled", _TASK),
            words={0: ("disabled", "orange"), 1: ("enabled", "green")},
        ),
        figure(
            "Last success",
            "Read from the database, so it survives restarts.",
            f"{fleet('task_last_success_timestamp_seconds', _TASK)} * 1000",
            "dateTimeFromNow",
            words={0: ("never", "orange")},
        ),
        figure(
            "Next due",
            "When the next tick is due, jitter included.",
            f"{fleet('task_next_due_timestamp_seconds', _TASK)} * 1000 or vector(0)",
            "dateTimeFromNow",
            words={0: ("not scheduled", "text")},
        ),
        figure(
            "Failures",
            "Attempts that failed, timed out or were lost in the time range.",
            increase("executions_total", _TASK, _FAILED),
            steps=above(1),
        ),
        figure("Waiting", "Due jobs that have not started.", fleet("task_due_jobs", _TASK)),
        *_activity(_TASK),
        graph(
            "Memory",
            "Memory of the child process that ran the attempt.",
            {
                "average": " / ".join(rate(f"execution_memory_bytes_{part}", _TASK) for part in ("sum", "count")),
                "latest peak": f"max({series('execution_peak_memory_bytes', _TASK)})",
            },
            "bytes",
        ),
    ]
    about = "One task, with the stored tasks that use its handler."
    return board("task", "Task", about, panels, task=series("task_enabled"))


def workers() -> Dashboard:
    panels = [
        figure("Nodes", "Processes that Prometheus scrapes.", f"count({series('build_info')})", steps=below(1)),
        figure(
            "Database",
            "Down if any node cannot read or write it.",
            f"min({series('database_up')})",
            words={0: ("down", "red"), 1: ("up", "green")},
        ),
        figure(
            "Oldest due job",
            "A long wait alone is no fault: limits, maintenance and full workers cause it too.",
            fleet("queue_oldest_due_age_seconds"),
            "s",
            above(levels.QUEUE_DELAY, "orange"),
        ),
        figure(
            "Due tasks", "Ticks not yet dispatched.", fleet("due_tasks"), steps=above(levels.DUE_TASKS + 1, "yellow")
        ),
        figure("Overlap locks", "Running jobs that may not overlap. Any number is normal.", fleet("active_locks")),
        figure("Expired leases", "Running jobs whose worker has gone quiet.", fleet("expired_leases"), steps=above(1)),
        graph(
            "Queue depth",
            "Unfinished jobs. Scheduled ones wait for their date, a retry or an earlier job, and parked ones for "
            "their children, a sleep or a message.",
            {"{{queue}} {{state}}": fleet("queue_jobs", by="queue, state")},
        ),
        graph(
            "Oldest due job by queue",
            "How long the oldest due job has waited.",
            {"{{queue}}": fleet("queue_oldest_due_age_seconds", by="queue")},
            "s",
            line=levels.QUEUE_DELAY,
        ),
        graph(
            "Slots in use",
            "Share of the fleet's slots for `def` (sync) and `async def` jobs.",
            {"{{kind}}": f"{fleet('worker_busy_slots', by='kind')} / {fleet('worker_slots', by='kind')}"},
            "percentunit",
        ),
        graph(
            "Executions by node",
            "How the work is shared.",
            {"{{instance}}": rate("executions_total", by="instance")},
            "ops",
        ),
        graph("Pass duration", "Time taken by a pass over due ticks.", quantiles("pass_duration_seconds"), "s"),
        graph(
            "Errors",
            "Steps of background loops that raised, and events that slow receivers missed.",
            {"{{loop}} loop": rate("loop_errors_total", by="loop"), "events dropped": rate("events_dropped_total")},
            "ops",
        ),
        graph(
            "Cache",
            "Reads by tier: the task list, single tasks and statistics.",
            {
                "{{tier}} hits": rate("cache_hits_total", by="tier"),
                "{{tier}} misses": rate("cache_misses_total", by="tier"),
            },
            "ops",
            span=8,
        ),
        graph(
            "Node memory",
            "Resident memory of each node, without its child processes.",
            {"{{instance}}": 'process_resident_memory_bytes{job="$job"}'},
            "bytes",
            span=8,
        ),
        graph(
            "Node CPU",
            "Share of one core that each node uses, without its child processes.",
            {"{{instance}}": 'rate(process_cpu_seconds_total{job="$job"}[$__rate_interval])'},
            "percentunit",
            span=8,
        ),
    ]
    return board("workers", "Workers, queues and cache", "Whether the fleet keeps up with its work.", panels)
