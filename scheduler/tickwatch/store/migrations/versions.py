"""The steps that lead to each schema version from the one before. Those of a released version never change order."""

from tickwatch.store.migrations.hours import count_executions, count_skips
from tickwatch.store.migrations.local_days import move_cursors
from tickwatch.store.migrations.steps import (
    AddColumn,
    Backfill,
    CreateIndex,
    CreateTable,
    DropIndex,
    RenameColumn,
    SetStorageOptions,
    Step,
)

MIGRATIONS: dict[int, list[Step]] = {
    2: [
        # A running process of version 1 never looks at the version again, and would ignore the rules of version 2.
        # These renames make it fail wherever it decides something. It can still enqueue, and renew, finish and hand
        # back the jobs that it holds, so the columns which those statements use must stay.
        # Stops its claims and its reaper.
        RenameColumn("jobs", "claimed_at", "leased_at"),
        # Stops its ticker, and its promotion of waiting jobs.
        RenameColumn("apps", "maintenance_until", "maintenance_ended_at"),
        # Stops its changes to tasks, which would drop the options that it does not know.
        RenameColumn("apps", "digest", "tasks_digest"),
        # Stops its heartbeat, so that it no longer counts as a worker, and its pruner.
        RenameColumn("workers", "seen_at", "heartbeat_at"),
        # Tables that were made on PostgreSQL 13, or restored without their compression method, lack some of these.
        SetStorageOptions(),
        CreateIndex("jobs", "jobs_ready_task"),
        *(
            AddColumn(table, column)
            for table in ("jobs", "history")
            for column in ("concurrency_key", "key_limit", "unique_text", "expires")
        ),
        AddColumn("jobs", "place"),
        AddColumn("jobs", "expires_at"),
        AddColumn("tasks", "template_defaults"),
        AddColumn("totals", "expired"),
        *(CreateIndex("jobs", index) for index in ("jobs_held", "jobs_key", "jobs_expiry")),
        CreateTable("pauses"),
        AddColumn("limits", "places"),
        *(AddColumn("tasks", name) for name in ("source", "digest", "declared_start", "declared_at")),
        AddColumn("tasks", "origin"),
        AddColumn("apps", "inherit_after"),
        *(AddColumn("apps", name) for name in ("clock_seen_at", "gap_from", "gap_until", "behind_since")),
        CreateIndex("jobs", "jobs_line"),
        DropIndex("jobs", "jobs_exclusive"),
        AddColumn("jobs", "progress"),
        AddColumn("history", "progress"),
        CreateTable("live_logs"),
        CreateTable("hours"),
        Backfill("history", count_executions),
        Backfill("skips", count_skips),
        *(AddColumn("jobs", name) for name in ("backfill", "cancel_reason", "held_up")),
        AddColumn("history", "backfill"),
        CreateIndex("jobs", "jobs_deferred"),
        Backfill("tasks", move_cursors, size=2_000),
        *(
            AddColumn(table, column)
            for table in ("jobs", "history")
            for column in ("parent_id", "parent_keys", "stretches")
        ),
        *(AddColumn("jobs", column) for column in ("has_steps", "waits_for", "awaited")),
        *(CreateIndex("jobs", index) for index in ("jobs_awaiting", "jobs_listening")),
        CreateTable("steps"),
    ],
}
