"""Races against other job queues, and measurements of Tickwatch alone. Run `make bench`."""
