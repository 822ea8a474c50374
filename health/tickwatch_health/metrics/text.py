"""Write families as text. prometheus_client escapes every name and label anew on each scrape, which for a thousand
handlers takes several times the quarter of a second that a scrape may take; here that is done once for a row."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

from prometheus_client.samples import Exemplar

from tickwatch_health.metrics.families import Family, Labels

# Rows come and go with queues and deploys, so the memory of them is emptied once it is this large.
MOST_ROWS = 100_000

_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", '"': r"\""})
_HOLE = "\0"


class TextWriter:
    """For our own families: plain names, finite values, and help that needs no escaping."""

    def __init__(self) -> None:
        self._templates: dict[tuple[str, ...], str] = {}

    def write(self, families: Iterable[Family], openmetrics: bool) -> bytes:
        if len(self._templates) > MOST_ROWS:
            self._templates = {}
        known, lines = self._templates, []
        for family in families:
            title = family.name + "_total" * (family.kind == "counter" and not openmetrics)
            lines.append(f"# HELP {title} {family.about}\n# TYPE {title} {family.kind}\n")
            pattern = _pattern(family)
            for labels, values, exemplars in family.rows:
                key = (family.name, *labels.values())
                template = known.get(key) or known.setdefault(key, _template(pattern, labels))
                lines.append(template % (_with(exemplars, values) if exemplars and openmetrics else values))
        return "".join(lines).encode()


def _pattern(family: Family) -> str:
    """Return the lines of any row, with a hole for its labels and a %s for each value."""
    return "".join(
        f"{family.name}{suffix}{{{_pairs(more)}{',' if more else ''}{_HOLE}}} %s\n" for suffix, more in family.columns
    )


def _template(pattern: str, labels: Labels) -> str:
    if labels:
        return pattern.replace(_HOLE, _pairs(labels).replace("%", "%%"))
    return pattern.replace(f"{{{_HOLE}}}", "").replace(f",{_HOLE}", "")


def _with(exemplars: Mapping[int, Exemplar], values: tuple[float, ...]) -> tuple[object, ...]:
    return tuple(
        f"{value} # {{{_pairs(mark.labels)}}} {mark.value} {mark.timestamp}" if (mark := exemplars.get(n)) else value
        for n, value in enumerate(values)
    )


def _pairs(labels: Mapping[str, str]) -> str:
    return ",".join(map(_pair, sorted(labels.items())))


@lru_cache(4096)
def _pair(label: tuple[str, str]) -> str:
    return f'{label[0]}="{label[1].translate(_ESCAPES)}"'
