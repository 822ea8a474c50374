"""An app with a real import: Django with its contributed apps, and 300 MB of data."""

import os
import time

from django.conf import settings

from benchmarks.stamps import stamp
from tickwatch_service.django import DjangoScheduler

settings.configure(
    INSTALLED_APPS=[f"django.contrib.{name}" for name in ("admin", "auth", "contenttypes", "messages", "sessions")],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
)
app = DjangoScheduler(os.environ["BENCH_URL"])
app.setup("unused")

MODEL = b"x" * 300 * 2**20


@app.task
def predict(n: int, seconds: float = 0.0) -> int:
    stamp(n)
    time.sleep(seconds)
    return MODEL[n]
