"""Run the migrations' steps, on a connection that nothing else uses.

Each step is a transaction that takes the upgrade lock, reads the progress, does the next piece of work and records it.
So any number of processes may run this at once, any of them may be killed, and a pooler may sit in between.
"""

import logging
import random
import time

from sqlalchemy import Connection
from sqlalchemy.exc import DBAPIError

from tickwatch.errors import SchemaError
from tickwatch.store.dialects.base import Dialect
from tickwatch.store.migrations.state import Progress, State, read_state, write_state
from tickwatch.store.migrations.steps import AddColumn, Target
from tickwatch.store.migrations.versions import MIGRATIONS
from tickwatch.store.schema import Tables

# How long a step is tried again while other transactions hold the locks that it needs.
PATIENCE = 30.0
# A step that waits for a table holds up everyone behind it, so they get this long before it is tried again.
BLOCKED_PAUSE = 1.5
# Lets SQLite's other writers in between two steps.
STEP_PAUSE = 0.01
POLL = 0.1

logger = logging.getLogger("tickwatch")


def upgrade(connection: Connection, tables: Tables, dialect: Dialect) -> None:
    """Return when the tables are current. There is no limit on waiting for a step that another process is running."""
    target = Target(connection, tables, dialect)
    blocked_since: dict[State | None, float] = {}
    while True:
        pause = random.uniform(POLL, 2 * POLL)
        with dialect.upgrade_lock(connection) as locked:
            state = read_state(connection, tables) if locked else None
            if locked and (state is None or state.is_current):
                return
            if state and _try_step(target):
                pause = STEP_PAUSE
            elif state:
                if time.monotonic() - blocked_since.setdefault(state, time.monotonic()) >= PATIENCE:
                    raise SchemaError(
                        f"The tables cannot be upgraded from schema version {state.complete_version}: an open "
                        f"transaction, perhaps this program's own, has kept them locked for {PATIENCE:g} s. "
                        "End it and run `tickwatch migrate`, which goes on from where this stopped."
                    )
                # The upgrade lock is kept meanwhile, or the other processes would fill the pause with their tries.
                time.sleep(BLOCKED_PAUSE)
        time.sleep(pause)


def _try_step(target: Target) -> bool:
    """Return False if the step could not get its locks."""
    try:
        with target.dialect.upgrade_step(target.connection):
            if (state := read_state(target.connection, target.tables)) and not state.is_current:
                _step(target, state)
    except DBAPIError as error:
        if error.orig and target.dialect.is_lock_timeout(error.orig):
            return False
        raise
    return True


def _step(target: Target, state: State) -> None:
    if "progress" not in target.columns("version"):
        AddColumn("version", "progress").apply(target, None)
        return
    version, (number, after) = state.complete_version + 1, state.progress or Progress(0)
    steps = MIGRATIONS[version]
    if after is None:
        if number == 0:
            logger.info("Upgrading the tables to schema version %d", version)
        logger.debug("Step %d of %d of the upgrade", number + 1, len(steps))
    after = steps[number].apply(target, after)
    progress = Progress(number + 1) if after is None else Progress(number, after)
    finished = progress.step == len(steps)
    write_state(target.connection, target.tables, State(version, state.identity, None if finished else progress))
