import argparse
import sys

from tests.chaos.run import chaos

parser = argparse.ArgumentParser("python -m tests.chaos")
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--database", choices=["postgres", "sqlite"], action="append")
parser.add_argument("--schedules", type=int, default=250, help="how many tasks tick each second")
arguments = parser.parse_args()

failed = False
for database in arguments.database or ["postgres", "sqlite"]:
    figures, problems = chaos(database, seed=arguments.seed, jobs=200_000, schedules=arguments.schedules, seconds=120)
    print(f"{database}, seed {arguments.seed}: {figures}", flush=True)
    for name, found in problems.items():
        failed = True
        print(f"  FAILED, {len(found)} {name}: {found[:3]}", flush=True)
sys.exit(failed)
