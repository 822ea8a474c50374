import pytest

from tests.drill import busy, stops, survivals
from tests.drill.run import SCENARIOS, drill

SHORT = {
    stops.read_only_postgres: "named",
    stops.locked_file: "named",
    stops.deleted_file: "named",
    survivals.stalled_clients: "survived",
    busy.side_by_side: "quiet",
}


@pytest.mark.timeout(240)
def test_faults_are_named_or_survived_and_a_busy_fleet_raises_nothing():
    results = [result for _, result in drill([SCENARIOS[play.__name__] for play in SHORT], len(SHORT), 18)]
    assert [result.outcome for result in results] == list(SHORT.values()), results
