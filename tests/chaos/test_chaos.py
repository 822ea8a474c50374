import pytest

from tests.chaos.checker import Run, check
from tests.chaos.run import chaos

pytestmark = pytest.mark.timeout(240)


@pytest.mark.parametrize(("database", "kinds"), [("postgres", 6), ("sqlite", 4)])
def test_every_promise_holds_under_random_faults(database, kinds):
    figures, problems = chaos(database, seed=1, jobs=8_000, schedules=10, seconds=18, every=2)
    assert problems == {}
    assert figures["accepted jobs"] >= 8_000
    assert figures["keyed runs"] > 100
    assert figures["workflows"] > 100
    assert 0 < figures["debounced runs"] < figures["debounced requests"]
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


def test_the_checker_notices_keys_that_are_not_kept_to():
    _, problems = chaos("sqlite", seed=1, jobs=2_000, schedules=0, seconds=1, nodes=1, faults=[], sabotage="keys")
    assert "overlaps on a key" in problems


def test_the_checker_notices_fan_in_that_is_miscounted():
    _, problems = chaos("sqlite", seed=1, jobs=1_000, schedules=0, seconds=1, nodes=1, faults=[], sabotage="fan_in")
    assert list(problems) == ["miscounted fan-in"]


def test_the_checker_notices_a_request_that_no_later_run_saw():
    runs = [Run("debounced", 1, 1, "a", started=10, ended=11, about="0/2")]
    requests = [(0, 1, 8), (0, 2, 9), (0, 3, 9.5), (0, 2, 10.5)]
    assert check(runs, {}, requests, [], lambda _: [])[1] == {"requests without a later run": [(0, 3), (0, 2)]}
