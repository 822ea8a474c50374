"""Enqueueing from Django, which runs in a process of its own because its settings can be made only once."""

import os
import subprocess
import sys
from pathlib import Path

from benchmarks.features.app import app
from benchmarks.features.operations import Operation

# `make test` makes this environment. It has no driver for PostgreSQL.
DJANGO_6 = Path(sys.prefix, "django-6", "bin", "python")


def django(site, sized):
    jobs = sized(100)
    yield from _enqueue(site, sys.executable, "atomic", "Enqueue one by one in Django's `atomic()`", jobs)
    if DJANGO_6.exists() and site.place.url.startswith("sqlite"):
        yield from _enqueue(site, DJANGO_6, "tasks", "The same with `django.tasks`, on SQLite only", jobs)


def _enqueue(site, python, way, name, jobs):
    command, env = [python, "-m", "benchmarks.features.django_site"], os.environ | site.env
    # With no database or app named, the project uses Django's database and its own app.
    env = {name: value for name, value in env.items() if not name.startswith("TICKWATCH_")}
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": site.place.folder}
    with subprocess.Popen(command, env=env, **options) as project:

        def enqueue(count):
            print(way, count, file=project.stdin, flush=True)
            return project.stdout.readline()

        def pending():
            return len(app.jobs.select("pending").ids)

        enqueue(1)
        yield Operation(
            name,
            f"{jobs:,} jobs",
            subject=pending,
            python=lambda _: enqueue(jobs),
            check=lambda before: pending() == before + jobs,
        )
