"""Private servers run from installed programs, for tests and benchmarks. Each is a context manager."""

import json
import signal
import socket
from contextlib import suppress
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlencode, urlsplit
from urllib.request import ProxyHandler, build_opener
from uuid import uuid4

from tests.support.ports import HOST, free_port
from tests.support.private_server import MissingServer, PrivateServer, find_program

__all__ = [
    "Alertmanager",
    "MariaDB",
    "MissingServer",
    "PgBouncer",
    "Postgres",
    "Prometheus",
    "Redis",
    "find_program",
    "free_port",
]


def _database_in(url):
    return urlsplit(url).path.lstrip("/") or url


class _SqlServer(PrivateServer):
    def create_database(self):
        """Create an empty database and return its URL."""
        name = f"test_{uuid4().hex[:12]}"
        self.execute(f"CREATE DATABASE {name}")
        return self.url(name)


class _SpeaksPostgres(_SqlServer):
    refuses_root = True

    def url(self, db="postgres"):
        """Return the URL of a database, given its name or its URL on another port."""
        return f"postgresql://postgres@{HOST}:{self.port}/{_database_in(db)}"

    def execute(self, sql):
        import psycopg

        with psycopg.connect(self.url(), autocommit=True, connect_timeout=10) as connection:
            cursor = connection.execute(sql)
            return cursor.fetchall() if cursor.description else []

    def _answers(self):
        import psycopg

        with suppress(psycopg.OperationalError):
            return self.execute("SELECT 1")


class Postgres(_SpeaksPostgres):
    package = "postgresql"
    stop_signal = signal.SIGINT  # SIGTERM would wait for every client to leave.
    discard_signal = signal.SIGQUIT

    def drop_database(self, db):
        self.execute(f"DROP DATABASE {_database_in(db)} WITH (FORCE)")

    def _prepare(self):
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
        self._run([self._program("initdb"), "-D", "data", *options])

    def _command(self):
        settings = {
            "listen_addresses": HOST,
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 300,
            # Kept in the data folder, so a crash leaves nothing in /dev/shm.
            "dynamic_shared_memory_type": "mmap",
        }
        return [self._program("postgres"), "-D", "data", *(f"--{name}={value}" for name, value in settings.items())]


class PgBouncer(_SpeaksPostgres):
    """Pools every database of `postgres` in transaction mode."""

    package = "pgbouncer"
    stop_signal = signal.SIGKILL  # It has no data, and newer versions wait for clients on SIGTERM.

    def __init__(self, postgres):
        super().__init__()
        self.postgres = postgres

    def create_database(self):
        return self.url(self.postgres.create_database())

    def _prepare(self):
        lines = [
            "[databases]",
            f"* = host={HOST} port={self.postgres.port} user=postgres",
            "[pgbouncer]",
            f"listen_addr = {HOST}",
            f"listen_port = {self.port}",
            "unix_socket_dir =",
            "auth_type = any",
            "pool_mode = transaction",
            "max_client_conn = 300",
        ]
        self._write("pgbouncer.ini", "\n".join(lines) + "\n")

    def _command(self):
        return [self._program("pgbouncer"), "pgbouncer.ini"]


class MariaDB(_SqlServer):
    package = "mariadb-server"
    refuses_root = True

    def url(self, db="mysql"):
        return f"mysql://root@{HOST}:{self.port}/{_database_in(db)}"

    def execute(self, sql):
        import pymysql

        connection = pymysql.connect(host=HOST, port=self.port, user="root", autocommit=True, ssl_disabled=True)
        with connection, connection.cursor() as cursor:
            cursor.execute(sql)
            return list(cursor.fetchall())

    def drop_database(self, db):
        import pymysql

        name = _database_in(db)
        # A transaction left open would block the drop.
        for (session,) in self.execute(f"SELECT id FROM information_schema.processlist WHERE db = '{name}'"):
            with suppress(pymysql.OperationalError):
                self.execute(f"KILL {session}")
        self.execute(f"DROP DATABASE {name}")

    def _options(self):
        return ["--no-defaults", f"--datadir={self.directory / 'data'}", "--innodb-log-file-size=32M"]

    def _prepare(self):
        installer = self._program("mariadb-install-db")
        self._run([installer, *self._options(), "--auth-root-authentication-method=normal", "--skip-test-db"])

    def _command(self):
        address = [f"--bind-address={HOST}", f"--port={self.port}", "--socket=mariadb.sock"]
        return [self._program("mariadbd"), *self._options(), *address, "--max-connections=300"]

    def _answers(self):
        import pymysql

        with suppress(pymysql.OperationalError):
            return self.execute("SELECT 1")


class Redis(PrivateServer):
    """Keeps nothing on disk, so it is empty after a restart."""

    package = "redis-server"

    @property
    def url(self):
        return f"redis://{HOST}:{self.port}/0"

    def flush(self):
        if (reply := self._send(b"FLUSHALL")) != b"+OK":
            raise RuntimeError(f"Redis did not flush: {reply!r}")

    def _send(self, command):
        with socket.create_connection((HOST, self.port), timeout=10) as connection:
            connection.sendall(command + b"\r\n")
            return connection.recv(1024).strip()

    def _command(self):
        return [self._program("redis-server"), "--bind", HOST, "--port", str(self.port), "--save", ""]

    def _answers(self):
        with suppress(OSError):
            return self._send(b"PING") == b"+PONG"


class _HttpServer(PrivateServer):
    @property
    def url(self):
        return f"http://{HOST}:{self.port}"

    def get(self, path, **params):
        try:
            with build_opener(ProxyHandler({})).open(f"{self.url}{path}?{urlencode(params)}", timeout=10) as response:
                return response.read()
        except HTTPError as error:
            with error:
                raise OSError(f"{path} answered {error.code}: {error.read().decode()}") from None

    def _flags(self):
        # The file is written as JSON, which is also YAML.
        return ["--config.file=config.yml", f"--web.listen-address={HOST}:{self.port}"]

    def _answers(self):
        with suppress(OSError):
            return self.get("/-/ready")


class Prometheus(_HttpServer):
    """Scrapes `targets` (ports, `host:port` or URLs) at /metrics as the job `tickwatch`, twice a second."""

    package = "prometheus"

    def __init__(self, targets, rule_files=(), alertmanager=None):
        super().__init__()
        self.targets = [f"{HOST}:{t}" if isinstance(t, int) else t.split("//")[-1].split("/")[0] for t in targets]
        self.rule_files = [str(Path(path).resolve()) for path in rule_files]
        self.alertmanager = alertmanager

    def query(self, promql):
        """Return the series of an instant query, each as `{"metric": labels, "value": [time, text]}`."""
        return json.loads(self.get("/api/v1/query", query=promql))["data"]["result"]

    def _prepare(self):
        config = {
            "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
            "rule_files": self.rule_files,
            "scrape_configs": [{"job_name": "tickwatch", "static_configs": [{"targets": self.targets}]}],
        }
        if self.alertmanager:
            receivers = [{"targets": [f"{HOST}:{self.alertmanager.port}"]}]
            config["alerting"] = {"alertmanagers": [{"static_configs": receivers}]}
        self._write("config.yml", json.dumps(config))

    def _command(self):
        sooner = ["--scrape.discovery-reload-interval=100ms", "--rules.alert.resend-delay=1s"]
        return [self._program("prometheus"), *self._flags(), "--storage.tsdb.path=data", *sooner]


class Alertmanager(_HttpServer):
    package = "prometheus-alertmanager"

    def alerts(self):
        """Return the alerts that have not been resolved."""
        return json.loads(self.get("/api/v2/alerts"))

    def _prepare(self):
        self._write("config.yml", json.dumps({"route": {"receiver": "nobody"}, "receivers": [{"name": "nobody"}]}))

    def _command(self):
        program = self._program("prometheus-alertmanager", "alertmanager")
        return [program, *self._flags(), "--storage.path=data", "--cluster.listen-address="]
