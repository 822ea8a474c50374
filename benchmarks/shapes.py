"""The shapes of work that are raced, and the order that each demands of its stamps."""

STEPS = 10
KEYS = 1_000


def any_order(times: dict[int, float]) -> None:
    return


def in_chains(times: dict[int, float]) -> None:
    assert all(n % STEPS == 0 or times[n - 1] <= at for n, at in times.items()), "a step ran before its predecessor"


def fanned_in(times: dict[int, float]) -> None:
    """The first stamp is the parent's, and the last is that of the step after all the children."""
    assert (times[0], times[len(times) - 1]) == (min(times.values()), max(times.values())), "a child ran out of turn"
