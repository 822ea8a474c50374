import argparse
import sys

from tests.drill import busy, stops, survivals  # noqa: F401 (Importing them lists their scenarios.)
from tests.drill.run import SCENARIOS, drill

parser = argparse.ArgumentParser("python -m tests.drill")
parser.add_argument("names", nargs="*", metavar="NAME", help=f"run only these, of: {', '.join(SCENARIOS)}")
parser.add_argument("--at-once", type=int, default=6, help="how many scenarios run side by side")
parser.add_argument("--watch-for", type=float, default=70, help="seconds for which a healthy fleet is watched")
arguments = parser.parse_args()
if unknown := set(arguments.names) - SCENARIOS.keys():
    parser.error(f"there is no scenario {unknown.pop()!r}")


def seconds(value):
    return "" if value is None else f"{value:.0f} s"


failed = False
print("| Scenario | Database | Outcome | Health | Alert | The reason given, or what was seen |\n" + "|---" * 6 + "|")
chosen = [SCENARIOS[name] for name in arguments.names or SCENARIOS]
for each, result in drill(chosen, arguments.at_once, arguments.watch_for):
    outcome = "LATE" if (result.alert or 0) > each.limit else result.outcome
    failed |= outcome.isupper()
    said = result.said.partition(". ")[0] if outcome == "named" else result.said
    cells = (each.title, each.database, outcome, seconds(result.health), seconds(result.alert), said)
    print(f"| {' | '.join(cells)} |", flush=True)
sys.exit(failed)
