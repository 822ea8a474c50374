"""Count the places that workers hold under a handler's `max_concurrency`.

A leased job holds one place, unless its claim asked for several jobs to a slot. The worker runs those one after
another, so such a claim holds no more places than it was given, and no more than it has jobs left.
"""

from collections.abc import Iterable, Mapping

import msgspec
from msgspec import Struct

from tickwatch.clock import SECOND, Instant

# Workers that run several jobs on each place leave hardly a moment in which another could take one. So once a worker
# has been refused for this long, they leave a place free for it, until it must have asked again.
RESERVE_FROM, RESERVE_UNTIL = int(0.5 * SECOND), int(0.75 * SECOND)

# A claim is known by its worker and its time.
ClaimKey = tuple[str, Instant]


class _Stored(Struct, omit_defaults=True):
    # The worker, time and places of each claim that has more jobs than places.
    claims: list[tuple[str, Instant, int]] = []
    # Since when each worker that holds no place has been refused one.
    refused: dict[str, Instant] = {}


class Places:
    """`leased` has the number of running jobs of each claim."""

    def __init__(self, stored: str | None, leased: Mapping[ClaimKey, int], now: Instant) -> None:
        before = msgspec.json.decode(stored or "{}", type=_Stored)
        given = {(worker, at): places for worker, at, places in before.claims}
        self._held = {key: min(jobs, given.get(key, jobs)) for key, jobs in leased.items()}
        self._shared = given.keys() & leased.keys()
        self._refused = {worker: at for worker, at in before.refused.items() if 0 <= now - at < RESERVE_UNTIL}
        self._now = now

    @property
    def held(self) -> int:
        return sum(self._held.values())

    def reserved(self, worker: str) -> int:
        """Return how many free places this worker should leave to those that have waited longer."""
        before = min(self._now - RESERVE_FROM, self._refused.get(worker, self._now))
        return sum(at < before for at in self._refused.values())

    def refuse(self, worker: str) -> None:
        if self._shared and worker not in _workers(self._held):
            self._refused.setdefault(worker, self._now)

    def give(self, key: ClaimKey, places: int, jobs: int) -> None:
        self._held[key] = self._held.get(key, 0) + places
        self._refused.pop(key[0], None)
        if places < jobs:
            self._shared.add(key)

    def to_store(self) -> str | None:
        claims = [(*key, self._held[key]) for key in sorted(self._shared)]
        return msgspec.json.encode(_Stored(claims, self._refused)).decode() if claims or self._refused else None


def _workers(claims: Iterable[ClaimKey]) -> set[str]:
    return {worker for worker, _ in claims}
