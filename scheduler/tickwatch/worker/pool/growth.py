"""Tell a child that leaks memory from one that has loaded something large and keeps it."""

from collections.abc import Iterable

# While a handler's first job in a child runs, for at most this many seconds, all growth is put down to it. In an async
# child other jobs end meanwhile, and would otherwise each be charged with a part of what it is loading.
LOADING_FOR = 120.0


class Growth:
    """Each of a handler's two largest steps up counts as loading, unless its third is half that size or more."""

    def __init__(self, memory: int = 0) -> None:
        self.highest = self._base = memory
        # When the first job of each handler was sent, until it has ended.
        self.loading: dict[str, float] = {}
        # Each handler's three largest steps, in order.
        self._steps: dict[str, list[int]] = {}

    def observe(self, memory: int, ended: Iterable[str], now: float) -> None:
        """Take in the child's size after jobs of these handlers have ended."""
        handlers, step = list(ended), max(0, memory - self.highest)
        self.highest += step
        self.loading = {name: since for name, since in self.loading.items() if now - since < LOADING_FOR}
        if self.loading:
            name = next(iter(self.loading))
            self._steps[name] = [self._steps.get(name, [0])[0] + step, 0, 0]
        elif step:
            self._steps[handlers[-1]] = sorted([step, *self._steps.get(handlers[-1], [0, 0])], reverse=True)[:3]
        for name in self.loading.keys() & handlers:
            del self.loading[name]

    def leaked(self, memory: int) -> int:
        loaded = sum(step for *largest, third in self._steps.values() for step in largest if step > 2 * third)
        return memory - self._base - loaded
