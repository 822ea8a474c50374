"""The small services that keep a worker and its fleet in order. Each `step` returns the seconds until the next."""
