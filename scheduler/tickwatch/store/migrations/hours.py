"""Fill the table of hours from the history and skips that are already stored."""

from collections import defaultdict

from sqlalchemy import ColumnElement, func, literal_column, select

from tickwatch.models import WAITS
from tickwatch.repository.hours import MINUTE, Hours
from tickwatch.store.dialects.tx import Tx
from tickwatch.store.hours import adding, in_statements
from tickwatch.store.migrations.steps import Target


def count_executions(target: Target, batch: ColumnElement[bool]) -> None:
    h, apps = target.tables.history.c, defaultdict[str, Hours](Hours)
    minute = h.started_at - h.started_at % literal_column(str(MINUTE))
    runs = select(h.app, h.task, minute, func.max(h.finished_at), h.status, func.count())
    counted = runs.where(batch, h.status.not_in(sorted(WAITS))).group_by(h.app, h.task, minute, h.status)
    for row in target.connection.execute(counted).all():
        apps[row[0]].add_runs(*row[1:])
    _store(target, apps)


def count_skips(target: Target, batch: ColumnElement[bool]) -> None:
    s, apps = target.tables.skips.c, defaultdict[str, Hours](Hours)
    for app, *row in target.connection.execute(select(s.app, s.task, s.first_tick, s.last_tick).where(batch)).all():
        apps[app].add_skips([row])
    _store(target, apps)


def _store(target: Target, apps: dict[str, Hours]) -> None:
    for app, hours in sorted(apps.items()):
        for some in in_statements(hours.in_order()):
            Tx(target.connection)(adding(target.tables.hours, target.dialect, app), hours=some)
