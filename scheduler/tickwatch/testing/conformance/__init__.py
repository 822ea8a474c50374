"""The tests that every `ScheduleRepository` must pass.

Subclass `RepositoryConformance` under a name that pytest collects, and provide a fixture `open_repository`: a function
that takes an app's name and a clock and returns a repository. All calls may share one database.
"""

from tickwatch.testing.conformance.claims import ClaimConformance
from tickwatch.testing.conformance.flow import FlowConformance
from tickwatch.testing.conformance.history import HistoryConformance
from tickwatch.testing.conformance.jobs import JobConformance
from tickwatch.testing.conformance.tasks import TaskConformance
from tickwatch.testing.conformance.ticks import TickConformance
from tickwatch.testing.conformance.workflows import WorkflowConformance

__all__ = ["RepositoryConformance"]


class RepositoryConformance(
    JobConformance,
    ClaimConformance,
    TaskConformance,
    TickConformance,
    HistoryConformance,
    FlowConformance,
    WorkflowConformance,
):
    pass
