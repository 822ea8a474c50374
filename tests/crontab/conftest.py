from contextlib import closing

import pytest

from tickwatch import Scheduler
from tickwatch_service.crontab.reader import read_crontab, read_crontabs
from tickwatch_service.crontab.tasks import CrontabTasks


@pytest.fixture
def read(tmp_path):
    def read(text, system=False):
        path = tmp_path / "jobs"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_crontabs(system=[path], timezone="UTC") if system else read_crontab(path, timezone="UTC")

    return read


class Fleet:
    """A crontab and a database, on which nodes are started."""

    def __init__(self, folder, url):
        self.folder, self.url, self._apps = folder, url, []

    def start(self, *lines, copy="."):
        """Start a node on its own copy of the file, and return its tasks by command."""
        file = self.folder / copy / "jobs"
        file.parent.mkdir(exist_ok=True)
        file.write_text("\n".join(lines))
        self.app = self.new_app()
        self.node = CrontabTasks(self.app, [str(file)], [])
        self.app.tasks.sync()
        return self.tasks()

    def edit(self, *lines):
        self.node.entries[0].file.write_text("\n".join(lines))
        self.node.load(to_run=True)
        self.app.tasks.sync()
        return self.tasks()

    def tasks(self):
        return {entry.command: self.app.tasks.get(entry.name) for entry in self.node.entries}

    def new_app(self):
        self._apps.append(Scheduler(self.url))
        return self._apps[-1]

    def close(self):
        for app in self._apps:
            app.close()


@pytest.fixture
def fleet(tmp_path, sqlite_url):
    with closing(Fleet(tmp_path, sqlite_url)) as fleet:
        yield fleet


@pytest.fixture
def any_fleet(tmp_path, database_url):
    with closing(Fleet(tmp_path, database_url)) as fleet:
        yield fleet
