"""Metric families as tables of plain numbers: a row for each set of labels, and a column for each of its series."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from prometheus_client import Metric
from prometheus_client.samples import Exemplar, Sample

Labels = dict[str, str]
Values = Iterable[tuple[Labels, float]]
# The values of a row, with exemplars by column.
Row = tuple[Labels, tuple[float, ...], Mapping[int, Exemplar] | None]
# What a series adds to the family's name, and to the row's labels.
Column = tuple[str, Labels]

PREFIX = "tickwatch_"
# Stands for the tasks or queues beyond those that get series of their own.
OTHER = "(other)"


class Family(NamedTuple):
    kind: str
    name: str
    about: str
    columns: list[Column]
    rows: list[Row]

    def as_metric(self) -> Metric:
        metric = Metric(self.name, self.about, self.kind)
        metric.samples = [
            Sample(self.name + suffix, labels | more, values[index], None, exemplars.get(index) if exemplars else None)
            for labels, values, exemplars in self.rows
            for index, (suffix, more) in enumerate(self.columns)
        ]
        return metric


def gauge(name: str, about: str, values: Values | float) -> Family:
    return Family("gauge", PREFIX + name, about, [("", {})], _rows(values))


def counter(name: str, about: str, values: Values | float) -> Family:
    return Family("counter", PREFIX + name, about, [("_total", {})], _rows(values))


def counter_by(
    name: str, about: str, label: str, choices: Sequence[str], rows: Iterable[tuple[Labels, Mapping[str, int]]]
) -> Family:
    """Each row has a count for each of the choices, in their order."""
    columns = [("_total", {label: choice}) for choice in choices]
    return Family("counter", PREFIX + name, about, columns, [(k, tuple(counts.values()), None) for k, counts in rows])


def summary(name: str, about: str, rows: Iterable[tuple[Labels, int, float]]) -> Family:
    columns: list[Column] = [("_count", {}), ("_sum", {})]
    return Family("summary", PREFIX + name, about, columns, [(k, (count, total), None) for k, count, total in rows])


def histogram(
    name: str,
    about: str,
    bounds: Sequence[float],
    rows: Iterable[tuple[Labels, Sequence[int], float, Mapping[int, Exemplar]]],
) -> Family:
    """Each row has its labels, the count in each bucket and beyond the last, the sum, and exemplars by bucket."""
    edges = [*(str(float(bound)) for bound in bounds), "+Inf"]
    columns: list[Column] = [*(("_bucket", {"le": edge}) for edge in edges), ("_count", {}), ("_sum", {})]
    table: list[Row] = [(k, (*accumulate(counts), sum(counts), total), marks) for k, counts, total, marks in rows]
    return Family("histogram", PREFIX + name, about, columns, table)


def _rows(values: Values | float) -> list[Row]:
    return [(k, (value,), None) for k, value in ([({}, values)] if isinstance(values, int | float) else values)]
