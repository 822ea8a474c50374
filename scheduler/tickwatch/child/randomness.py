"""Give each forked child random numbers of its own. Python does that only for the functions of `random`."""

import gc
import random
import sys
from typing import Any

from tickwatch.child.leftovers import instances


class Generators:
    """Make one before the import, and call `find` after it. Those that the app gave a seed are left as they are."""

    def __init__(self) -> None:
        self._unseeded: dict[int, random.Random] = {}
        self._numpy: list[Any] = []
        self._seed = seed = random.Random.seed

        # A `Random` does not remember whether it was given a seed.
        def noting(generator: random.Random, a: Any = None, version: int = 2) -> None:
            self._unseeded.pop(id(generator), None)
            if a is None:
                self._unseeded[id(generator)] = generator
            seed(generator, a, version)

        random.Random.seed = noting  # type: ignore[method-assign,assignment]

    def find(self) -> None:
        random.Random.seed = self._seed  # type: ignore[method-assign]
        if numpy := sys.modules.get("numpy.random"):
            found = instances(gc.get_objects(), numpy.BitGenerator)
            self._numpy = [each for each in found if _from_the_system(getattr(each.seed_seq, "entropy", None))]

    def reseed(self) -> None:
        for generator in self._unseeded.values():
            generator.seed()
        for each in self._numpy:
            each.state = type(each)().state


def _from_the_system(entropy: object) -> bool:
    """Given no seed, NumPy takes 128 bits from the system."""
    return isinstance(entropy, int) and entropy.bit_length() > 64
