"""Figures as Markdown rows and as a chart."""

import statistics
from dataclasses import dataclass
from html import escape


def databases(postgres):
    return [("SQLite", None), ("PostgreSQL", postgres)]


def _number(value: float) -> str:
    return f"{float(f'{value:.3g}'):,.0f}" if value >= 100 else f"{value:.3g}"


class Median(float):
    """The median of some runs, which it keeps."""

    def __new__(cls, runs):
        median = super().__new__(cls, statistics.median(runs))
        median.runs = list(runs)
        return median


def _runs(value: float) -> list[float]:
    return getattr(value, "runs", [value])


def _middle(value: float) -> float:
    return (min(_runs(value)) + max(_runs(value))) / 2


def _range(values: list[float], show=_number) -> str:
    return "-".join(dict.fromkeys(map(show, (min(values), max(values)))))


@dataclass
class Figure:
    name: str
    value: float
    unit: str
    peer: str | None = None
    peer_value: float = 0.0

    @property
    def ratios(self) -> list[float]:
        """Say how many times better Tickwatch did than the peer, in each round."""
        pairs = zip(_runs(self.value), _runs(self.peer_value), strict=True)
        return [ours / theirs if self.unit == "jobs/s" else theirs / ours for ours, theirs in pairs]

    def __str__(self) -> str:
        cells = [self.name, f"{_range(_runs(self.value))} {self.unit}"]
        if self.peer:
            cells += [f"{self.peer}: {_range(_runs(self.peer_value))} {self.unit}"]
            cells += [_range(self.ratios, lambda ratio: f"{ratio:.2f}" if ratio < 10 else f"{ratio:.0f}") + "x"]
        return f"| {' | '.join(cells)} |"


def chart(figures: list[Figure]) -> str:
    """Draw each race of throughput as a pair of bars, each pair to its own scale."""
    races = [figure for figure in figures if figure.peer and figure.unit == "jobs/s"]
    parts = []
    for row, race in enumerate(races):
        top = 14 + 74 * row
        parts.append(f'<text x="16" y="{top + 12}" font-weight="600">{escape(race.name.replace("`", ""))}</text>')
        own, theirs = _middle(race.value), _middle(race.peer_value)
        bars = ((own, "Tickwatch", "#2563eb"), (theirs, race.peer, "#9ca3af"))
        for line, (value, who, colour) in enumerate(bars):
            width, y = max(1.0, 380 * value / max(own, theirs)), top + 20 + 21 * line
            parts.append(f'<rect x="16" y="{y}" width="{width:.0f}" height="17" rx="2" fill="{colour}"/>')
            parts.append(f'<text x="{width + 24:.0f}" y="{y + 13}">{_number(value)}/s {escape(who)}</text>')
    size = f'width="720" height="{20 + 74 * len(races)}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#111827">'
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"])
