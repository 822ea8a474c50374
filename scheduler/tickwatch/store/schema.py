"""The tables. Instants and durations are microseconds, and structured values are JSON text.

`jobs` holds only unfinished jobs, so that it stays small. `history` has a row per execution; the row that closed a job
has a `job_state` and carries the job with it. A job that was cancelled while pending has a row with no `status`.

Every change here needs a step in `migrations/versions.py`. A column with a `key` was renamed in the database to stop
the processes of an older version, and the code knows it by the key.
"""

import re
from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    SmallInteger,
    String,
    Table,
    Text,
    literal_column,
    text,
)

from tickwatch.errors import ConfigurationError
from tickwatch.repository.hours import TaskHour

VERSION = 2

# The phases of an unfinished job: not yet due; in its lane; leased; behind another exclusive job of its task;
# due, but without a place on its concurrency key.
WAITING, READY, RUNNING, BLOCKED, HELD = range(5)
# A parked job waits for its children, or for a message however long it takes. One that waits until a time is WAITING.
AWAITING, LISTENING = 5, 6
# The phase of a backfilled job that waits until its task has no other exclusive job.
DEFERRED = 7

# The `place` of a job with a concurrency key. A job in any phase may have a place, and keeps it until it is set anew.
PLACED, UNPLACED = range(2)
# The `place` of a deferred job, which keeps it out of the way of those that wait for the key.
ASIDE = 2

# Matches the due jobs of stored tasks. A task that code defines has the name of its handler.
_READY_STORED = f"phase = {READY} AND task <> handler"

# Orders the exclusive jobs of each task, so that the next one is found without reading those behind it.
_LINE = ["task", "app", "phase", "run_at", "id"]

# Joins app, handler and queue into a lane. It sorts before every character that a name may hold.
SEPARATOR = "\x1f"
# Above every lane with a given start. It is not a bare space, which MySQL would ignore at the end of a text.
AFTER_SEPARATOR = " \x01"

# At this length MySQL makes it a LONGTEXT. To name that type would import its dialect for every database.
TEXT = Text().with_variant(Text(2**29), "mysql")
SERIAL = BigInteger().with_variant(Integer(), "sqlite")


def phase(number: int) -> ColumnElement[int]:
    """Write a phase into the statement itself, which a planner needs in order to use a partial index."""
    return literal_column(str(number), SmallInteger)


def _name(length: int = 200) -> String:
    return String(length).with_variant(String(length, collation="C"), "postgresql")


def _job_columns() -> list[Column[Any]]:
    """The columns that most rows fill are in order of width, so that PostgreSQL puts no padding between them."""
    return [
        Column("run_at", BigInteger, nullable=False),
        Column("enqueued_at", BigInteger, nullable=False),
        Column("task_id", BigInteger),
        Column("priority", Integer, nullable=False),
        Column("attempts", Integer, nullable=False),
        Column("exclusive", Boolean, nullable=False),
        Column("app", _name(), nullable=False),
        Column("task", _name(), nullable=False),
        Column("handler", _name(), nullable=False),
        Column("queue", _name(), nullable=False),
        Column("tick", BigInteger),
        Column("max_attempts", Integer),
        Column("worker", _name()),
        Column("key", _name(255)),
        Column("args", TEXT),
        Column("metadata", TEXT),
        Column("overrides", TEXT),
        Column("trace", TEXT),
        Column("progress", TEXT),
        Column("concurrency_key", _name(255)),
        Column("key_limit", Integer),
        Column("unique_text", _name(255)),
        Column("expires", BigInteger),
        Column("parent_id", BigInteger),
        Column("parent_keys", TEXT),
        # The `Stretches` of the attempt before its latest wait.
        Column("stretches", TEXT),
        Column("backfill", Boolean),
    ]


# What a job takes into history, and brings back when it is retried.
JOB_COLUMNS = [column.name for column in _job_columns()]


class Tables:
    def __init__(self, prefix: str, partial_indexes: bool) -> None:
        if not re.fullmatch(r"[a-z_][a-z0-9_]{0,39}", prefix):
            raise ConfigurationError(
                f"table_prefix must be 1 to 40 lower-case letters, digits and underscores. Got {prefix!r}."
            )
        self.prefix = prefix
        self._partial = partial_indexes
        self.metadata = MetaData()
        self.version = self._table(
            "version",
            Column("version", Integer, primary_key=True, autoincrement=False),
            Column("identity", String(32), nullable=False),
            # Set while the migration to this version is unfinished.
            Column("progress", TEXT),
        )
        self.apps = self._table(
            "apps",
            Column("app", _name(), primary_key=True),
            Column("revision", BigInteger, nullable=False),
            Column("tasks_digest", String(64), key="digest"),
            Column("maintenance_since", BigInteger),
            Column("maintenance_ended_at", BigInteger, key="maintenance_until"),
            Column("last_pass_at", BigInteger),
            # While stored tasks are being brought in line with their handlers: the name up to which that is done.
            Column("inherit_after", _name()),
            # The fields of `ClockRecord`.
            Column("clock_seen_at", BigInteger),
            Column("gap_from", BigInteger),
            Column("gap_until", BigInteger),
            Column("behind_since", BigInteger),
        )
        self.tasks = self._table(
            "tasks",
            Column("id", SERIAL, primary_key=True),
            Column("app", _name(), nullable=False),
            Column("name", _name(), nullable=False),
            Column("revision", BigInteger, nullable=False),
            Column("handler", _name(), nullable=False),
            Column("description", TEXT, nullable=False),
            Column("runner", _name(), nullable=False),
            Column("stored", Boolean, nullable=False),
            Column("has_on_failure", Boolean, nullable=False),
            Column("cron", TEXT),
            Column("timezone", _name(), nullable=False),
            Column("group", _name(), nullable=False),
            Column("options", TEXT, nullable=False),
            Column("own_options", TEXT),
            Column("overrides", TEXT),
            Column("args", TEXT, nullable=False),
            Column("scheduled_since", BigInteger),
            Column("disabled_at", BigInteger),
            Column("retired_at", BigInteger),
            Column("next_tick", BigInteger),
            Column("jitter_offset", BigInteger, nullable=False),
            Column("due_at", BigInteger),
            Column("error", TEXT),
            Column("source", TEXT),
            Column("digest", String(64)),
            Column("declared_start", BigInteger),
            Column("declared_at", BigInteger),
            Column("origin", TEXT),
            Column("template_defaults", TEXT),
            Index(f"{prefix}tasks_name", "app", "name", unique=True),
            self._index("tasks_due", "due_at IS NOT NULL", ["app", "due_at"]),
            self._index("tasks_declared", "stored = false", ["app"], ["app", "stored"]),
            sqlite_autoincrement=True,
        )
        self.jobs = self._table(
            "jobs",
            Column("id", SERIAL, primary_key=True),
            Column("token", BigInteger, nullable=False),
            Column("leased_at", BigInteger, key="claimed_at"),
            Column("lease", BigInteger),
            Column("lease_until", BigInteger),
            *_job_columns(),
            Column("lane", _name(500), nullable=False),
            Column("phase", SmallInteger, nullable=False),
            Column("cancelled", Boolean),
            Column("lost", Boolean),
            Column("error", TEXT),
            Column("log", TEXT),
            Column("place", SmallInteger),
            # Cleared when the job is put back, since only a job that has never started can expire.
            Column("expires_at", BigInteger),
            Column("has_steps", Boolean),
            # From a park until the next claim: "children", "sleep", or "message:" and a name.
            Column("waits_for", _name()),
            # How many children have still to be counted off.
            Column("awaited", Integer),
            *([self._phase_index("awaiting", AWAITING, "app", "run_at", "id")] if partial_indexes else []),
            *([self._phase_index("listening", LISTENING, "app", "task")] if partial_indexes else []),
            # The error with which a running job is cancelled, if its cancel has a reason.
            Column("cancel_reason", TEXT),
            # Set on a tick's job that had to wait because of a backfill.
            Column("held_up", Boolean),
            self._phase_index("ready", READY, "lane", "priority", "run_at", "id"),
            self._phase_index("waiting", WAITING, "app", "run_at"),
            self._phase_index("waiting_task", WAITING, "task"),
            # Finds the due jobs of a stored task, whatever its handler was. MySQL's "waiting_task" covers every phase.
            *([self._index("jobs_ready_task", _READY_STORED, ["task"])] if partial_indexes else []),
            *([self._phase_index("running", RUNNING, "id")] if partial_indexes else []),
            *([self._phase_index("blocked", BLOCKED, "app", "task")] if partial_indexes else []),
            *([self._phase_index("held", HELD, "app", "task")] if partial_indexes else []),
            *([self._phase_index("deferred", DEFERRED, "app", "task", "run_at", "id")] if partial_indexes else []),
            self._index("jobs_key", "concurrency_key IS NOT NULL", ["concurrency_key", "app", "place", "run_at", "id"]),
            self._index("jobs_expiry", "expires_at IS NOT NULL", ["expires_at"]),
            self._index("jobs_tick", "tick IS NOT NULL", ["app", "task", "tick"]),
            self._index("jobs_line", "exclusive = true", _LINE, ["exclusive", *_LINE]),
            sqlite_autoincrement=True,
        )
        self.history = self._table(
            "history",
            Column("job_id", BigInteger, primary_key=True, autoincrement=False),
            Column("token", BigInteger, primary_key=True, autoincrement=False),
            Column("finished_at", BigInteger, nullable=False),
            Column("started_at", BigInteger),
            Column("duration", BigInteger),
            Column("memory", BigInteger),
            Column("peak_memory", BigInteger),
            *_job_columns(),
            Column("status", String(16)),
            Column("job_state", String(16)),
            Column("result", TEXT),
            Column("error", TEXT),
            Column("log", TEXT),
            Index(f"{prefix}history_time", "app", "finished_at"),
            Index(f"{prefix}history_task", "app", "task", "finished_at"),
            self._index("history_tick", "tick IS NOT NULL", ["app", "task", "tick"]),
            self._index("history_unsuccessful", "job_state <> 'completed'", ["app", "job_state", "finished_at"]),
        )
        # What running jobs have printed, in the pieces in which it was saved. Offsets count bytes of all their output.
        self.live_logs = self._table(
            "live_logs",
            Column("job_id", BigInteger, primary_key=True, autoincrement=False),
            Column("starts_at", BigInteger, primary_key=True, autoincrement=False),
            Column("ends_at", BigInteger, nullable=False),
            Column("data", LargeBinary, nullable=False),
        )
        # The fields of `SavedStep`, and the token that the job had when the row was written.
        self.steps = self._table(
            "steps",
            Column("job_id", BigInteger, primary_key=True, autoincrement=False),
            Column("number", Integer, primary_key=True, autoincrement=False),
            Column("token", BigInteger, nullable=False),
            Column("kind", String(16), nullable=False),
            Column("name", _name(), nullable=False),
            Column("occurrence", Integer, nullable=False),
            Column("state", String(16), nullable=False),
            Column("data", TEXT),
            Column("digest", String(64)),
            Column("children", TEXT),
            Column("started_at", BigInteger, nullable=False),
            Column("ends_at", BigInteger),
        )
        self.keys = self._table(
            "keys",
            # First, here and elsewhere, because PostgreSQL seeks a list of values only in an index's first column.
            Column("key", _name(255), primary_key=True),
            Column("app", _name(), primary_key=True),
            Column("job_id", BigInteger, nullable=False),
        )
        self.skips = self._table(
            "skips",
            Column("id", SERIAL, primary_key=True),
            Column("app", _name(), nullable=False),
            Column("task", _name(), nullable=False),
            Column("reason", String(16), nullable=False),
            Column("first_tick", BigInteger, nullable=False),
            Column("last_tick", BigInteger, nullable=False),
            Column("count", BigInteger, nullable=False),
            Column("job_id", BigInteger),
            Index(f"{prefix}skips_task", "app", "task", "first_tick"),
            Index(f"{prefix}skips_time", "app", "last_tick"),
        )
        self.totals = self._table(
            "totals",
            Column("task", _name(), primary_key=True),
            Column("app", _name(), primary_key=True),
            Column("executions", BigInteger, nullable=False),
            Column("successes", BigInteger, nullable=False),
            Column("failures", BigInteger, nullable=False),
            Column("seconds", Double, nullable=False),
            Column("last_status", String(16), nullable=False),
            Column("last_at", BigInteger, nullable=False),
            Column("last_success_at", BigInteger),
            Column("expired", BigInteger),
        )
        self.activity = self._table(
            "activity",
            Column("app", _name(), primary_key=True),
            Column("minute", BigInteger, primary_key=True, autoincrement=False),
            Column("executions", BigInteger, nullable=False),
            Column("successes", BigInteger, nullable=False),
            Column("failures", BigInteger, nullable=False),
            Column("lag_seconds", Double, nullable=False),
            Column("max_lag_seconds", Double, nullable=False),
        )
        # The fields of `TaskHour`.
        self.hours = self._table(
            "hours",
            Column("task", _name(), primary_key=True),
            Column("app", _name(), primary_key=True),
            Column("hour", BigInteger, primary_key=True, autoincrement=False),
            *(Column(name, BigInteger, nullable=False) for name in TaskHour.__struct_fields__[2:]),
            Index(f"{prefix}hours_time", "hour"),
        )
        self.limits = self._table(
            "limits",
            Column("app", _name(), primary_key=True),
            Column("handler", _name(), primary_key=True),
            Column("starts", TEXT, nullable=False),
            # The JSON of what `places.py` keeps.
            Column("places", TEXT),
        )
        self.pauses = self._table(
            "pauses",
            Column("app", _name(), primary_key=True),
            Column("queue", _name(), primary_key=True),
            Column("since", BigInteger, nullable=False),
            Column("until", BigInteger),
        )
        self.workers = self._table(
            "workers",
            Column("id", _name(), primary_key=True),
            Column("app", _name(), nullable=False),
            Column("daemon", Boolean, nullable=False),
            Column("started_at", BigInteger, nullable=False),
            Column("heartbeat_at", BigInteger, key="seen_at", nullable=False),
            Column("profile", TEXT, nullable=False),
        )
        self.notes = self._table(
            "notes",
            Column("app", _name(), primary_key=True),
            Column("key", _name(400), primary_key=True),
            Column("value", TEXT, nullable=False),
            Column("revision", BigInteger, nullable=False),
            Column("updated_at", BigInteger, nullable=False),
        )

    def _table(self, name: str, *items: Any, **options: Any) -> Table:
        return Table(
            self.prefix + name,
            self.metadata,
            *items,
            mysql_engine="InnoDB",
            mysql_charset="utf8mb4",
            mysql_collate="utf8mb4_bin",
            **options,
        )

    def _phase_index(self, name: str, number: int, *columns: str) -> Index:
        return self._index(f"jobs_{name}", f"phase = {number}", list(columns), ["phase", *columns])

    def _index(self, name: str, where: str, columns: list[str], otherwise: list[str] | None = None) -> Index:
        """Index the rows that match `where`, or all rows by the columns `otherwise` where that cannot be done."""
        if not self._partial:
            return Index(self.prefix + name, *(otherwise or columns))
        on_sqlite = text(where.replace("true", "1").replace("false", "0"))
        return Index(self.prefix + name, *columns, postgresql_where=text(where), sqlite_where=on_sqlite)
