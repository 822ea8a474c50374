"""Say what became of a tick."""

from datetime import datetime

from msgspec import Struct

from tickwatch.records import TaskRow
from tickwatch.repository import ScheduleRepository


class Explanation(Struct, frozen=True, kw_only=True):
    task: str


def explain(repository: ScheduleRepository, task: TaskRow, at: datetime | None) -> Explanation:
    raise NotImplementedError
