"""From Django's DATABASES to the URL of the same database."""

from contextlib import closing
from pathlib import Path
from typing import Any
from urllib.parse import quote

from django.conf import settings
from django.db import connections

from tickwatch.config import Config
from tickwatch.config.default_database import DEFAULT_DATABASE
from tickwatch.errors import ConfigurationError, StorageError
from tickwatch.runtime.database_urls import database_url
from tickwatch.runtime.engine_urls import as_options
from tickwatch.runtime.url_options import Options, server_setting

# These shape the objects of Django's driver, and have no bearing on how the server is reached.
_FOR_DRIVER = ("context", "connection_factory", "conv", "cursorclass", "client_flag", "compress", "multi_statements")
_PORTS = {"postgresql": 5432, "mysql": 3306}


def is_configured(alias: str) -> bool:
    """A project with no DATABASES has a default connection that refuses all work."""
    if alias not in connections:
        raise ConfigurationError(f"DATABASES has no {alias!r}. Give `using` one of {', '.join(connections)}.")
    return bool(connections.settings[alias]["ENGINE"] != "django.db.backends.dummy")


def url_of(alias: str) -> str:
    try:
        return database_url(_spelled_out(connections[alias]))
    except ConfigurationError as error:
        raise ConfigurationError(
            f"Jobs cannot be kept in DATABASES[{alias!r}]. {error} TICKWATCH_DATABASE_URL names another database."
        ) from None


def is_same_database(alias: str, url: str) -> bool:
    """Say whether a URL leads to the tables that Django's connection sees, going by their settings alone."""
    try:
        return is_configured(alias) and _place(url_of(alias)) == _place(database_url(url))
    except ConfigurationError:
        return False


def refuse_leaving_jobs_behind(config: Config, url: str) -> None:
    """Raise if this project has a tickwatch.db, which is where its jobs are unless `url` is that file."""
    folders = (config.folder, getattr(settings, "BASE_DIR", config.folder))
    files = [Path(folder, DEFAULT_DATABASE) for folder in folders]
    for file in files + ([] if config.path else config.default_database.existing()):
        if file.is_file() and _place(old := _file_url(file)) != _place(url):
            raise ConfigurationError(
                f"This project's jobs are in {file}, and DjangoScheduler now keeps jobs in Django's database. To go on "
                f'with the file, set database_url = "{old}" in tickwatch.toml, or TICKWATCH_DATABASE_URL. To switch, '
                "let a worker with that setting finish the jobs, then remove the setting and move the file away."
            )


def _spelled_out(connection: Any) -> str:
    from sqlalchemy import URL

    if connection.vendor == "sqlite":
        name = str(connection.settings_dict["NAME"])
        if name.startswith("file:"):
            return f"sqlite:///{name}{'&' if '?' in name else '?'}uri=true"
        return "sqlite://" if connection.is_in_memory_db() else _file_url(Path(name))
    if connection.vendor not in _PORTS:
        return f"{connection.vendor}://"
    given, options = connection.get_connection_params(), Options()
    for name, value in given.items():
        if value not in (None, "") and name not in _FOR_DRIVER:
            options |= as_options("psycopg" if connection.vendor == "postgresql" else "pymysql", name, value)
    if role := connection.settings_dict["OPTIONS"].get("assume_role"):
        options["options"] = f"{options.get('options', '')} {server_setting('role', role)}".strip()
    if connection.vendor == "mysql" and options.get("host", "localhost") == "localhost":
        options = _local_socket(connection, given) | options
    host, port = options.get("host"), options.get("port")
    # A socket's folder and a list of hosts fit only among a URL's options.
    if host and not {"/", ","} & set(host):
        del options["host"]
        options.pop("port", None)
    else:
        host = port = None
    login = options.pop("user", None)
    password = options.pop("password") if login and "password" in options else None
    name = options.pop("dbname", "") or options.pop("database", "")
    url = URL.create(connection.vendor, login, password, host, int(port) if port else None, name, options)
    return url.render_as_string(hide_password=False)


def _local_socket(connection: Any, given: dict[str, Any]) -> Options:
    """mysqlclient reaches localhost through a socket file that only it knows, where PyMySQL would use TCP."""
    if "unix_socket" in given or connection.Database.__name__ != "MySQLdb":
        return {}
    try:
        with closing(connection.Database.connect(**given)) as probe, probe.cursor() as cursor:
            cursor.execute("SELECT @@socket")
            return {"unix_socket": cursor.fetchone()[0]} if "socket" in probe.get_host_info() else {}
    except connection.Database.Error as error:
        raise StorageError(f"Django's database {connection.alias!r} failed: {error}") from None


def _file_url(path: Path) -> str:
    return f"sqlite:///{quote(str(path.absolute()))}"


def _place(text: str) -> object:
    from sqlalchemy import make_url

    url = make_url(text)
    if url.drivername == "sqlite":
        return Path(str(url.database)).expanduser().resolve()
    # Another user or another search path may see other tables.
    rest = [url.query.get(name) for name in ("host", "port", "unix_socket", "service", "read_default_file", "options")]
    return url.drivername, url.username, url.host, url.port or _PORTS[url.drivername], url.database, rest
