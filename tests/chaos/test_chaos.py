import pytest

from tests.chaos.run import chaos

pytestmark = pytest.mark.timeout(240)


@pytest.mark.parametrize(("database", "kinds"), [("postgres", 6), ("sqlite", 4)])
def test_every_promise_holds_under_random_faults(database, kinds):
    figures, problems = chaos(database, seed=1, jobs=8_000, schedules=10, seconds=18, every=2)
    assert problems == {}
    assert figures["accepted jobs"] >= 8_000
    assert len(figures["faults"]) >= kinds


def test_the_checker_notices_a_cursor_that_is_not_compared():
    _, problems = chaos("sqlite", seed=1, jobs=160, schedules=20, seconds=10, nodes=3, faults=[], sabotage="cursor")
    assert "ticks without exactly one job or skip" in problems


def test_the_checker_notices_outcomes_that_are_not_fenced():
    _, problems = chaos(
        "postgres",
        seed=1,
        jobs=4_000,
        schedules=0,
        seconds=12,
        nodes=2,
        faults=["freeze until replaced"],
        every=99,
        sabotage="fencing",
    )
    assert "outcomes from a stale claim" in problems
