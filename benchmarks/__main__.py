"""Run the benchmarks and print their figures as Markdown rows."""

import argparse
from functools import partial
from pathlib import Path

from benchmarks import growth, heavy, keys, limits, migration, races, real_work, schedules, service, workloads
from benchmarks.features.table import PARTS, table
from benchmarks.report import Figure, chart
from tests.support.servers import Postgres

RACES = [races.drain, races.drain_others, races.drain_sqlite, races.enqueue, races.latency, races.schedules]
REAL_WORK = [real_work.chains, real_work.steps, real_work.fan_out, real_work.keyed]
RACES += REAL_WORK
OTHERS = [workloads.tracing, workloads.mixes, workloads.starts, service.http, service.footprint]
OTHERS += [growth.idle_pass, growth.growth, heavy.heavy_import, schedules.stored_tasks, schedules.catch_up, keys.keys]
OTHERS += [limits.limits, limits.drain_mariadb, limits.concurrent_enqueue]
MIGRATIONS = [migration.migration_sqlite, migration.migration_postgres, migration.migration_mariadb]
OTHERS += MIGRATIONS
SECTIONS = {section.__name__: [section] for section in RACES + OTHERS}
SECTIONS |= {"migration": MIGRATIONS, "real_work": REAL_WORK, "races": RACES, "all": [*RACES, *OTHERS, table]}
SECTIONS |= {"features": [table]} | {f"features_{part.__name__}": [partial(table, parts=[part])] for part in PARTS}

parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)}; by default races")
parser.add_argument("--chart", type=Path, help="write the races as an SVG chart")
arguments = parser.parse_args()
for name in set(arguments.sections) - SECTIONS.keys():
    parser.error(f"there is no section {name!r}")

figures = []
with Postgres() as postgres:
    for name in arguments.sections or ["races"]:
        for section in SECTIONS[name]:
            for figure in section(postgres):
                figures.append(figure)
                print(figure, flush=True)
if arguments.chart:
    arguments.chart.write_text(chart([figure for figure in figures if isinstance(figure, Figure)]))
