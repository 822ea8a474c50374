import sys
from urllib.parse import urlsplit

import pytest

from tests.support.commands import Terminal
from tests.support.nodes import Node, run_cli

FILES = {
    "manage.py": """
        import os, sys
        from django.core.management import execute_from_command_line

        if __name__ == "__main__":
            os.environ.setdefault("DJANGO_SETTINGS_MODULE", "mysite.settings")
            execute_from_command_line(sys.argv)
    """,
    "tickwatch.toml": 'app = "mysite.jobs"\nconcurrency = 1\n',
    "mysite/__init__.py": "",
    "mysite/jobs.py": """
        from tickwatch_service.django import DjangoScheduler

        app = DjangoScheduler()
        app.setup("mysite.settings")
    """,
    "shop/__init__.py": "",
    "shop/models.py": """
        from django.db import models

        class Order(models.Model):
            pass
    """,
    "shop/tasks.py": """
        from mysite.jobs import app
        from shop.models import Order

        @app.task(max_attempts=1)
        def count(note: str = ""):
            return Order.objects.count()

        @app.task(max_attempts=1)
        async def acount():
            return await Order.objects.acount()
    """,
}
SETTINGS = """
SECRET_KEY = "for tests"
INSTALLED_APPS = ["shop", "tickwatch_service.django"]
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
TIME_ZONE = "Europe/Berlin"
"""
# Django takes psycopg 3 if it can import it, and mysqlclient unless PyMySQL has taken its name.
DRIVERS = {
    "psycopg2": "import sys; sys.modules['psycopg'] = None\n"
    "import django.db.backends.postgresql.base; del sys.modules['psycopg']",
    "pymysql": "import pymysql; pymysql.install_as_MySQLdb()",
}
PRELUDE = """
import contextlib, os, django, pytest
os.environ["DJANGO_SETTINGS_MODULE"] = "mysite.settings"
django.setup()
from django.core.management import call_command
from django.db import connection, transaction
from shop.models import Order
from shop.tasks import *
call_command("migrate", run_syncdb=True, verbosity=0)

@contextlib.contextmanager
def rolled_back(using=None):
    with contextlib.suppress(ZeroDivisionError), transaction.atomic(using):
        yield
        1 / 0
"""


class Site(Terminal):
    """A Django project. Its code runs in other processes, since a process can load only one."""

    python = sys.executable

    def use(self, url=None, driver=None, more="", **database):
        if url is None or url.startswith("sqlite"):
            database |= {"ENGINE": "django.db.backends.sqlite3", "NAME": str(self.folder / "db.sqlite3")}
        else:
            parts = urlsplit(url)
            engine = "postgresql" if url.startswith("postgres") else "mysql"
            database = {
                "ENGINE": f"django.db.backends.{engine}",
                "NAME": parts.path[1:],
                "USER": parts.username,
                "PASSWORD": parts.password,
                "HOST": parts.hostname,
                "PORT": parts.port,
            } | database
        lines = [DRIVERS.get(driver, ""), SETTINGS, f"DATABASES = {{'default': {database}}}", more]
        self.write("mysite/settings.py", "\n".join(lines))

    def start(self, *args, env=None, status=0):
        done = run_cli(self.folder, *args, env=env, command=[self.python])
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    def script(self, text, **options):
        self.write("script.py", PRELUDE + self.write("script.py", text).read_text())
        return self.start("script.py", **options)

    def node(self, *args, **options):
        return Node(self.folder, *args, command=[self.python, "manage.py", "tickwatch"], **options)


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    for name, text in FILES.items():
        site.write(name, text)
    site.use()
    return site
