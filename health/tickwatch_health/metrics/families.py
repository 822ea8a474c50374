"""Build metric families from plain numbers."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate

from prometheus_client import Metric
from prometheus_client.samples import Exemplar, Sample

Labels = dict[str, str]
Rows = Iterable[tuple[Labels, float]]

PREFIX = "tickwatch_"
# Stands for the tasks or queues beyond those that get series of their own.
OTHER = "(other)"


def gauge(name: str, about: str, rows: Rows | float) -> Metric:
    return _family("gauge", name, "", about, rows)


def counter(name: str, about: str, rows: Rows | float) -> Metric:
    return _family("counter", name, "_total", about, rows)


def summary(name: str, about: str, rows: Iterable[tuple[Labels, int, float]]) -> Metric:
    family = Metric(PREFIX + name, about, "summary")
    for labels, count, total in rows:
        family.samples += Sample(f"{family.name}_count", labels, count), Sample(f"{family.name}_sum", labels, total)
    return family


def histogram(
    name: str,
    about: str,
    bounds: Sequence[float],
    rows: Iterable[tuple[Labels, Sequence[int], float, Mapping[int, Exemplar]]],
) -> Metric:
    """Each row has its labels, the count in each bucket and beyond the last, the sum, and exemplars by bucket."""
    family = Metric(PREFIX + name, about, "histogram")
    edges = [*(str(float(bound)) for bound in bounds), "+Inf"]
    bucket, count, total = (f"{family.name}_{part}" for part in ("bucket", "count", "sum"))
    for labels, counts, seconds, exemplars in rows:
        family.samples += [
            Sample(bucket, {**labels, "le": edges[index]}, below, None, exemplars.get(index))
            for index, below in enumerate(accumulate(counts))
        ]
        family.samples += Sample(count, labels, sum(counts)), Sample(total, labels, seconds)
    return family


def _family(kind: str, name: str, suffix: str, about: str, rows: Rows | float) -> Metric:
    family, full = Metric(PREFIX + name, about, kind), PREFIX + name + suffix
    family.samples = [Sample(full, *row) for row in ([({}, rows)] if isinstance(rows, int | float) else rows)]
    return family
