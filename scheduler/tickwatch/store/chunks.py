"""Cut a large write into statements of a moderate size."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import TypeVar

T = TypeVar("T")

# Well under MySQL's limit on a packet.
STATEMENT_BYTES = 2_000_000
STATEMENT_ROWS = 20_000


def in_chunks(items: Sequence[T], size_of: Callable[[T], int], most: int = STATEMENT_ROWS) -> Iterator[Sequence[T]]:
    ends, start = list(accumulate(map(size_of, items))), 0
    while start < len(items):
        end = min(bisect_left(ends, ends[start] + STATEMENT_BYTES, start + 1), start + most)
        yield items[start:end]
        start = end
