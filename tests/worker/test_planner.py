from tickwatch.models import MAX_PRIORITY, Options
from tickwatch.repository.records import AttemptKind, Lane
from tickwatch.worker.claiming.planner import Candidate, plan_requests
from tickwatch.worker.pool.durations import Durations
from tickwatch.worker.pool.slots import Room


def warm_room(slots, idle, units):
    return Room(slots, idle, idle, units)


def lane(handler, seconds=None, queue="main", priority=0, attempts=0, lost=False, **options):
    pace = Durations() if seconds is None else Durations(seconds, samples=1000)
    return Candidate(Lane(handler, queue, priority, 0, attempts, None, lost), Options(**options), pace)


def limits(*candidates, room=(4, 4, 2000), served=None, dry=()):
    return {
        request.handler: request.limit for request in plan_requests(candidates, warm_room(*room), served or {}, dry)
    }


def test_only_what_will_start_within_fifty_milliseconds_is_claimed_ahead():
    assert [limits(lane("a", seconds))["a"] for seconds in (None, 1, 0.01, 0.00001)] == [4, 4, 4 + 20, 2000]


def test_a_last_attempt_and_a_limited_job_are_claimed_only_for_an_idle_slot():
    for careful in (
        lane("a", 0.00001, attempts=2),
        lane("a", 0.00001, max_attempts=1),
        lane("a", 0.00001, rate_limit="9/s"),
    ):
        [request] = plan_requests([careful], warm_room(4, 2, 2000), {}, ())
        assert (request.limit, request.attempt_kind) == (2, AttemptKind.LAST)
        assert limits(careful, room=(4, 0, 2000)) == {}
    assert plan_requests([lane("a", 0.00001)], warm_room(4, 0, 2000), {}, ())[0].attempt_kind == AttemptKind.SPARE


def test_last_attempts_after_a_loss_go_one_at_a_time():
    assert limits(lane("a", attempts=2, lost=True), lane("b", attempts=2, lost=True)) == {"a": 1}


def test_queues_share_the_room_and_take_turns_at_a_single_slot():
    flooded, quiet = lane("flooded", queue="x", priority=-9), lane("quiet", queue="y")
    assert limits(flooded, quiet) == {"flooded": 2, "quiet": 2}
    assert limits(flooded, quiet, room=(1, 1, 2000), served={"x": 5}) == {"quiet": 1}


def test_a_long_job_keeps_its_turn_while_short_ones_drain():
    assert limits(lane("long", 5), lane("short", 0.001), room=(0.5, 0, 2000)) == {}


def test_an_urgent_lane_shuts_out_others_unless_it_ran_dry():
    urgent, other = lane("urgent"), lane("other", priority=5)
    assert [(r.handler, r.max_priority) for r in plan_requests([urgent, other], warm_room(4, 4, 9), {}, ())] == [
        ("urgent", 5)
    ]
    assert limits(urgent, other, dry={urgent.key}) == {"urgent": 2, "other": 2}
    assert plan_requests([other], warm_room(4, 4, 9), {}, ())[0].max_priority == MAX_PRIORITY


def test_a_last_attempt_waits_for_a_child_that_is_ready_and_holds_nothing_up_meanwhile():
    lanes = [lane("last", max_attempts=1), lane("spare")]
    assert [request.handler for request in plan_requests(lanes, Room(4, 4, 0, 2000), {}, ())] == ["spare"]


def test_short_limited_jobs_are_claimed_several_to_an_idle_slot_unless_it_is_their_last_attempt():
    def request(seconds, **options):
        [only] = plan_requests([lane("a", seconds, **options)], warm_room(4, 2, 2000), {}, ())
        return only.limit, only.per_slot

    assert request(0.002, max_concurrency=8) == request(0.002, rate_limit="100000/s") == (20, 10)
    assert request(0.05, max_concurrency=8) == request(0.002, rate_limit="1000/s") == (2, 1)
    assert request(0.002, max_concurrency=8, max_attempts=1) == (2, 1)
