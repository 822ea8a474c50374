"""Deciding which due jobs to lease, and how many."""
