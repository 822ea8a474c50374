"""The counts of one handler, and the metric families that they become."""

from collections.abc import Iterator
from typing import get_args

from prometheus_client import Metric
from prometheus_client.samples import Exemplar

from tickwatch.models import SkipReason, Status
from tickwatch_health.metrics.families import counter, counter_by, gauge, histogram, summary

STATUSES, REASONS = get_args(Status), get_args(SkipReason)
DURATIONS = (0.005, 0.025, 0.1, 0.5, 1.0, 2.5, 10.0, 30.0, 60.0, 300.0, 900.0, 3600.0)
LAGS = (0.01, 0.1, 1.0, 5.0, 30.0, 300.0, 3600.0)


class HandlerCounts:
    """A handler's counts include those of its stored tasks."""

    def __init__(self) -> None:
        self.statuses: dict[str, int] = dict.fromkeys(STATUSES, 0)
        self.skips: dict[str, int] = dict.fromkeys(REASONS, 0)
        self.durations = [0] * (len(DURATIONS) + 1)
        self.lags = [0] * (len(LAGS) + 1)
        self.exemplars: dict[int, Exemplar] = {}
        self.duration = self.lag = 0.0
        self.dispatched = self.retries = self.expired = 0
        # Jobs that failed their last attempt, and those of them that have no parent.
        self.given_up = self.roots_given_up = 0
        # The attempts whose memory is known, the sum of that memory, and the latest attempt's peak.
        self.measured = self.memory = self.peak_memory = 0

    def copy(self) -> "HandlerCounts":
        copied = object.__new__(HandlerCounts)
        vars(copied).update({k: v.copy() if type(v) in (list, dict) else v for k, v in vars(self).items()})
        return copied


def task_families(tasks: list[tuple[dict[str, str], HandlerCounts]]) -> Iterator[Metric]:
    yield counter_by("executions", "Attempts that ended, by how.", "status", [(k, t.statuses) for k, t in tasks])
    yield counter_by("skipped_ticks", "Ticks that made no job, by why.", "reason", [(k, t.skips) for k, t in tasks])
    yield counter("jobs_dispatched", "Jobs stored.", [(task, counts.dispatched) for task, counts in tasks])
    yield counter("retries", "Attempts after which the job will run again.", [(task, t.retries) for task, t in tasks])
    yield counter("jobs_failed", "Jobs that failed their last attempt.", [(task, t.given_up) for task, t in tasks])
    yield counter(
        "root_jobs_failed",
        "Jobs that failed their last attempt and are no workflow's child.",
        [(task, t.roots_given_up) for task, t in tasks],
    )
    yield counter("jobs_expired", "Jobs that did not start in time.", [(task, t.expired) for task, t in tasks])
    yield histogram(
        "execution_duration_seconds",
        "Time taken by an attempt.",
        DURATIONS,
        [(task, counts.durations, counts.duration, counts.exemplars) for task, counts in tasks],
    )
    yield histogram(
        "execution_lag_seconds",
        "Time from when an attempt was due until it started.",
        LAGS,
        [(task, counts.lags, counts.lag, {}) for task, counts in tasks],
    )
    yield summary(
        "execution_memory_bytes", "Memory used by an attempt.", [(task, t.measured, t.memory) for task, t in tasks]
    )
    yield gauge(
        "execution_peak_memory_bytes",
        "Peak memory of the process that ran the latest attempt.",
        [(task, counts.peak_memory) for task, counts in tasks],
    )
