import pytest

from tickwatch.worker.pool.durations import LONG, Durations


def quick():
    durations = Durations()
    durations.observe(0.01, 1_000)
    return durations


def test_a_brief_pause_of_one_child_does_not_make_a_handler_slow():
    durations = quick()
    durations.observe(0.003, 1)
    assert durations.seconds < 2 * quick().seconds


def test_one_slow_job_counts_at_once():
    durations = quick()
    durations.observe(LONG, 1)
    assert (durations.seconds, durations.weight) == (pytest.approx(LONG, rel=0.01), 1)


def test_a_lasting_slowdown_of_short_jobs_counts_within_a_few_of_them():
    durations = quick()
    for _ in range(12):
        durations.observe(0.005, 1)
    assert durations.seconds == pytest.approx(0.005, rel=0.1)
