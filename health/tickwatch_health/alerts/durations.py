"""Tell whether a run took a time that its task's own history cannot explain."""

from collections.abc import Sequence
from statistics import median

FEWEST_SAMPLES = 10
# A difference of fewer seconds than this is ignored, whatever the ratio: a slow disk or a cold start can cause it.
SMALLEST_GAP = 5.0
# An unusual run is this many times longer or shorter than the median,
FAR = 5.0
# and this many times longer than the longest earlier run, or shorter than the shortest.
BEYOND = 2.0
# With this many samples one at each end is set aside, so that a single past incident does not hide the next.
TRIM_FROM = 20
_INSTANT = 0.001


def _ratio(one: float, other: float) -> float:
    return max(one, other, _INSTANT) / max(min(one, other), _INSTANT)


def is_far(duration: float, usual: float) -> bool:
    return abs(duration - usual) >= SMALLEST_GAP and _ratio(duration, usual) >= FAR


def is_unusual(duration: float, earlier: Sequence[float]) -> bool:
    if len(earlier) < FEWEST_SAMPLES:
        return False
    ordered = sorted(earlier)
    shortest, *_, longest = ordered[1:-1] if len(ordered) >= TRIM_FROM else ordered
    usual = median(ordered)
    outside = duration >= longest * BEYOND or duration <= shortest / BEYOND
    # The wider a task's durations are spread, the further out a run must lie.
    return outside and is_far(duration, usual) and _ratio(duration, usual) >= _ratio(longest, shortest)
