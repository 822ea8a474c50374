import json
import pickle
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from tickwatch.cron import Cron
from tickwatch.errors import InvalidArgumentError, InvalidCronError

CASES = json.loads(Path(__file__).with_name("cases.json").read_text())
at = datetime.fromisoformat


@pytest.mark.parametrize("case", [case for case in CASES if "next" in case], ids=lambda case: case["id"])
def test_ticks_match_the_known_cases(case):
    cron = Cron(case["expr"], case["tz"])
    moments = [at(text) for text in (case["after"], *case["next"])]
    for before, tick in pairwise(moments):
        assert cron.next(before) == cron.previous(tick) == tick
        assert cron.next(before).tzinfo is UTC
        assert cron.previous(tick - timedelta(microseconds=1)) <= before
    assert cron.count(moments[0], moments[-1]) == len(case["next"])
    assert cron.describe().startswith(("At ", "Every ", "Minutes ", "Seconds "))


@pytest.mark.parametrize("case", [case for case in CASES if "next" not in case], ids=lambda case: case["id"])
def test_known_bad_expressions_are_refused(case):
    with pytest.raises(InvalidCronError):
        Cron(case["expr"])


@pytest.mark.parametrize(
    ("expr", "zone", "message"),
    [
        ("0 24 * * *", "UTC", "24 is out of range in the hour field. Use 0 to 23"),
        ("R * * * *", "UTC", "cannot read 'r' in the minute field"),
        ("1,,2 * * * *", "UTC", "cannot read '' in the minute field"),
        ("\N{SUPERSCRIPT TWO} * * * *", "UTC", "in the minute field"),
        ("", "UTC", "needs five fields"),
        ("@dayly", "UTC", "Did you mean '@daily'"),
        ("0 0 30W 2 *", "UTC", "never fire: none of its months"),
        ("* 2 * 3 0#2", "America/New_York", "never fire: the clocks in America/New_York"),
        pytest.param("1," * 5000 + "1 * * * *", "UTC", "2000 characters at most", id="long"),
        (None, "UTC", "are strings"),
        ("@daily", "Europe/Berln", "Did you mean 'Europe/Berlin'"),
        ("@daily", "tokyo", "Did you mean 'Asia/Tokyo'"),
        ("@daily", "Europe", "Unknown time zone"),
        ("@daily", "../zone", "Unknown time zone"),
        ("@daily", "", "Unknown time zone"),
    ],
)
def test_errors_name_the_cause(expr, zone, message):
    with pytest.raises(InvalidCronError, match=message):
        Cron(expr, zone)


@pytest.mark.parametrize(
    ("expr", "days"),
    [
        ("0 0 LW * *", ["05-30", "06-30", "07-31"]),
        ("0 0 31W * *", ["05-30", "07-31", "08-29"]),
        ("0 0 1W * *", ["06-02", "07-01", "08-01"]),
        ("0 0 * * FRIL", ["05-30", "06-27", "07-25"]),
        ("0 0 * * 4#5", ["05-29", "07-31", "10-30"]),
        ("0 0 * * saturday-sunday", ["05-03", "05-04", "05-10"]),
        ("0 0 * * 0-7", ["05-02", "05-03", "05-04"]),
        ("0 0 * * 7-7", ["05-04", "05-11", "05-18"]),
    ],
)
def test_day_terms_pick_the_right_days(expr, days):
    tick = at("2025-05-01T12:00Z")
    assert [f"{(tick := Cron(expr).next(tick)):%m-%d}" for _ in days] == days


def test_the_rarest_date_is_found_across_a_century_that_skips_its_leap_day():
    cron = Cron("0 0 * 2 0#5")
    assert cron.next(at("2088-03-01T00:00Z")) == at("2128-02-29T00:00Z")
    assert cron.previous(at("2128-02-28T00:00Z")) == at("2088-02-29T00:00Z")


def test_ten_years_of_seconds_are_counted_exactly():
    after, until = at("2015-01-01T00:00Z"), at("2025-07-01T12:34:56Z")
    cron = Cron("* * * * * *", "Europe/Berlin")
    assert cron.count(after, until) == (until - after).total_seconds()
    assert cron.count(until, after) == cron.count(after, after) == 0


def test_a_tick_moved_to_the_jump_knows_its_wall_time():
    jump = at("2025-03-30T01:00Z")
    assert Cron("30 2 * * *", "Europe/Berlin").moved_from(jump) == at("2025-03-30T02:30")
    assert Cron("30 2 * * *", "Europe/Berlin").moved_from(at("2025-03-31T00:30Z")) is None
    assert Cron("0 2,3 * * *", "Europe/Berlin").moved_from(jump) is None
    assert Cron("0 * * * *", "Europe/Berlin").moved_from(jump) is None


def test_the_two_passes_of_a_repeated_hour_are_different_instants():
    first = datetime(2025, 10, 26, 2, 10, tzinfo=ZoneInfo("Europe/Berlin"))
    cron = Cron("30 * * * *", "Europe/Berlin")
    assert cron.next(first.replace(fold=1)) - cron.next(first) == timedelta(hours=1)


def test_naive_datetimes_are_refused():
    with pytest.raises(InvalidArgumentError, match="time zone"):
        Cron("@daily").next(at("2025-01-01T00:00"))


def test_the_ends_of_the_calendar_give_a_clear_error():
    with pytest.raises(InvalidCronError, match="no tick after"):
        Cron("@daily", "Asia/Tokyo").next(datetime.max.replace(tzinfo=UTC))
    with pytest.raises(InvalidCronError, match="no tick before"):
        Cron("@daily", "America/Lima").previous(datetime.min.replace(tzinfo=UTC))


def test_zone_names_work_in_any_letter_case():
    assert Cron("0 9 * * *", "asia/TOKYO").next(at("2025-01-01T01:00Z")) == at("2025-01-02T00:00Z")


def test_a_cron_is_a_value():
    cron = Cron("0 9 * * *", "Asia/Tokyo")
    assert {cron, pickle.loads(pickle.dumps(cron))} == {Cron(cron.expr, cron.timezone)}
    assert cron != Cron("0 9 * * *")


@pytest.mark.parametrize(
    ("expr", "words"),
    [
        ("* * * * *", "Every minute"),
        ("*/10 * * * * *", "Every 10 seconds"),
        ("@hourly", "Every hour"),
        ("@daily", "At 00:00, every day"),
        ("0 */2 * * *", "Every 2 hours"),
        ("*/45 * * * *", "At 0 and 45 minutes past the hour"),
        ("0 9-9 * * *", "At 09:00, every day"),
        ("*/5 9-17 * * 1-5", "Every 5 minutes, during 09:00-17:59, on Monday through Friday"),
        ("30 18 13 * 5", "At 18:30, on day 13 of the month, and also on Friday"),
        ("0 0 1-7 * */7", "At 00:00, on days 1 through 7 of the month, but only if it is Sunday"),
        ("0 0 1-31 * 1", "At 00:00, every day"),
        ("0 0 15,L 1,7 *", "At 00:00, on day 15 and the last day of the month, only in January and July"),
        ("0 0 * * 1,3#1", "At 00:00, on Monday and the first Wednesday of the month"),
    ],
)
def test_descriptions_say_what_really_happens(expr, words):
    assert Cron(expr).describe() == words


def test_importing_does_not_load_the_cron_libraries():
    code = "import sys, tickwatch.cron; print(sorted({'croniter', 'cron_descriptor'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
