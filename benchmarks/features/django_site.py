"""A Django project in one file. For each line `WAY COUNT` on its input, it enqueues that many jobs in one block."""

import os
import sys

import django
from django.conf import settings
from django.db import transaction
from sqlalchemy import make_url

from tickwatch_service.django import DjangoScheduler

url = make_url(os.environ["BENCH_URL"])
engine = "sqlite3" if url.drivername == "sqlite" else "postgresql"
database = {"NAME": url.database, "USER": url.username, "HOST": url.host, "PORT": url.port}
has_tasks = django.VERSION >= (6,)
settings.configure(
    DATABASES={"default": {"ENGINE": f"django.db.backends.{engine}"} | {k: v for k, v in database.items() if v}},
    TASKS={"default": {"BACKEND": "tickwatch_service.django.TickwatchBackend"}} if has_tasks else {},
)
app = DjangoScheduler()
app.setup()


def receipt(order: int) -> None: ...


ways = {"atomic": app.task(receipt)}
if has_tasks:
    from django.tasks import task

    ways["tasks"] = task(receipt)

for line in sys.stdin:
    way, count = line.split()
    with transaction.atomic():
        for order in range(int(count)):
            ways[way].enqueue(order)
    print("committed", flush=True)
