"""The REST API: a thin layer over `app.jobs`, `app.tasks` and `app`."""
