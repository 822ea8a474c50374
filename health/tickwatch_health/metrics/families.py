"""Build prometheus_client's metric families from plain numbers."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

from prometheus_client import Metric
from prometheus_client.samples import Exemplar, Sample

Labels = dict[str, str]
Values = Iterable[tuple[Labels, float]]

PREFIX = "tickwatch_"
# Stands for the tasks or queues beyond those that get series of their own.
OTHER = "(other)"


def gauge(name: str, about: str, values: Values | float) -> Metric:
    return _single_valued(Metric(PREFIX + name, about, "gauge"), "", values)


def counter(name: str, about: str, values: Values | float) -> Metric:
    return _single_valued(Metric(PREFIX + name, about, "counter"), "_total", values)


def counter_by(name: str, about: str, label: str, rows: Iterable[tuple[Labels, Mapping[str, int]]]) -> Metric:
    """Each row has its labels, and a count for each value of one more label."""
    return counter(name, about, [(labels | {label: key}, n) for labels, counts in rows for key, n in counts.items()])


def summary(name: str, about: str, rows: Iterable[tuple[Labels, int, float]]) -> Metric:
    metric = Metric(PREFIX + name, about, "summary")
    for labels, count, total in rows:
        _add_totals(metric, labels, count, total)
    return metric


def histogram(
    name: str,
    about: str,
    bounds: Sequence[float],
    rows: Iterable[tuple[Labels, Sequence[int], float, Mapping[int, Exemplar]]],
) -> Metric:
    """Each row has its labels, the count in each bucket and beyond the last, the sum, and exemplars by bucket."""
    metric = Metric(PREFIX + name, about, "histogram")
    bucket, edges = metric.name + "_bucket", [*(str(float(bound)) for bound in bounds), "+Inf"]
    for labels, counts, total, exemplars in rows:
        metric.samples += [
            Sample(bucket, labels | {"le": edges[index]}, count, None, exemplars.get(index))
            for index, count in enumerate(accumulate(counts))
        ]
        _add_totals(metric, labels, sum(counts), total)
    return metric


def _single_valued(metric: Metric, suffix: str, values: Values | float) -> Metric:
    name, rows = metric.name + suffix, [({}, values)] if isinstance(values, int | float) else values
    metric.samples = [Sample(name, labels, value) for labels, value in rows]
    return metric


def _add_totals(metric: Metric, labels: Labels, count: int, total: float) -> None:
    metric.add_sample(metric.name + "_count", labels, count)
    metric.add_sample(metric.name + "_sum", labels, total)
