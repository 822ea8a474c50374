"""Write samples as text. prometheus_client escapes every name and label anew on each scrape, which for a thousand
handlers takes several times the quarter of a second that a scrape may take; here that is done once for a series."""

from collections.abc import Iterable, Mapping
from functools import lru_cache

from prometheus_client import Metric

# Series come and go with queues and deploys, so the memory of them is emptied once it is this large.
MOST_SERIES = 200_000

_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", '"': r"\""})


class TextWriter:
    """For our own families: plain names, finite values, and help that needs no escaping."""

    def __init__(self) -> None:
        self._series: dict[tuple[str, ...], str] = {}

    def write(self, families: Iterable[Metric], openmetrics: bool) -> bytes:
        if len(self._series) > MOST_SERIES:
            self._series = {}
        known, lines = self._series, []
        for family in families:
            title = family.name + "_total" * (family.type == "counter" and not openmetrics)
            lines.append(f"# HELP {title} {family.documentation}\n# TYPE {title} {family.type}\n")
            for name, labels, value, _, exemplar, _ in family.samples:
                key = (name, *labels.values())
                series = known.get(key) or known.setdefault(key, name + _braced(labels))
                if exemplar and openmetrics:
                    lines.append(
                        f"{series} {value} # {_braced(exemplar.labels)} {exemplar.value} {exemplar.timestamp}\n"
                    )
                else:
                    lines.append(f"{series} {value}\n")
        return "".join(lines).encode()


def _braced(labels: Mapping[str, str]) -> str:
    pairs = ",".join(map(_pair, sorted(labels.items())))
    return f"{{{pairs}}}" if pairs else ""


@lru_cache(4096)
def _pair(label: tuple[str, str]) -> str:
    return f'{label[0]}="{label[1].translate(_ESCAPES)}"'
