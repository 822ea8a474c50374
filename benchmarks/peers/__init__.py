"""The peers. Each runs in processes of its own: `work` serves jobs, and the other functions enqueue them.

A count is always of stamps, so `load_chains(10_000)` makes 1,000 chains. Arguments arrive as text.
"""

import os

from benchmarks.shapes import STEPS

URL = os.environ.get("BENCH_URL", "")


def chains(count: str) -> list[range]:
    """Return the stamps of each chain's steps."""
    return [range(first, first + STEPS) for first in range(0, int(count), STEPS)]
