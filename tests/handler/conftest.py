import pytest

from tickwatch import Worker
from tickwatch.testing import run_jobs


@pytest.fixture(params=["worker", "run_jobs"])
def drain(request):
    """Run an app's due jobs, one at a time if they are plain functions: on a real worker, and in this process."""
    return run_jobs if request.param == "run_jobs" else lambda app: Worker(app, concurrency=1).execute()
