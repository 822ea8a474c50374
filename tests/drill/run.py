"""The list of scenarios, and the running of several side by side."""

import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import NamedTuple

from tests.drill.site import LIMIT, Result, Site


class Scenario(NamedTuple):
    name: str
    title: str
    database: str
    play: Callable
    # The seconds within which the alert must arrive.
    limit: float
    # Whether it keeps a core busy, and so would slow the others down.
    heavy: bool


SCENARIOS = {}
# Seconds between starts. Many servers starting at once would starve the nodes that are already being judged.
STAGGER = 1.5


def scenario(title, database="SQLite", limit=LIMIT, heavy=False):
    def add(play):
        SCENARIOS[play.__name__] = Scenario(play.__name__, title, database, play, limit, heavy)
        return play

    return add


def play(each, watch_for):
    try:
        with Site(each.database, watch_for) as site:
            return each.play(site)
    except Exception as error:
        return Result("FAILED", " ".join(f"{type(error).__name__}: {error}".split())[:600])


def drill(scenarios, at_once, watch_for):
    """Yield each scenario with its result. Heavy ones take turns, beside the rest."""
    spawn = get_context("spawn")
    with ProcessPoolExecutor(at_once, spawn) as light, ProcessPoolExecutor(1, spawn) as heavy:
        playing = []
        for each in sorted(scenarios, key=lambda each: not each.heavy):
            playing.append((each, (heavy if each.heavy else light).submit(play, each, watch_for)))
            time.sleep(STAGGER)
        playing.sort(key=lambda pair: scenarios.index(pair[0]))
        for each, future in playing:
            yield each, future.result()
