"""Schedules, and the turning of their ticks into jobs."""
