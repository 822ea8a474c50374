"""Check a database URL and rewrite it into the form that the store opens. Nothing here imports SQLAlchemy.

No message repeats the URL, which may hold a password in a place where none can be recognised.
"""

import re
from urllib.parse import parse_qsl, quote, unquote, urlencode

from tickwatch.errors import ConfigurationError, did_you_mean
from tickwatch.runtime.url_options import Options, mysql_options, postgres_options

_BACKENDS = {
    "sqlite": "sqlite",
    "postgresql": "postgresql",
    "postgres": "postgresql",
    "mysql": "mysql",
    "mariadb": "mysql",
}
_EXAMPLES = "sqlite:///tickwatch.db, postgresql://user:password@host/database or mysql://user:password@host/database"
_UNREADABLE = f"The database URL cannot be read. It should look like {_EXAMPLES}."
# As in SQLAlchemy, a user name may hold '@', and a password anything else.
_SERVER = re.compile(r"(?P<login>[^:/]*(?::[^@]*)?@)?(?P<hosts>[^/?]*)(?P<path>/[^?]*)?(?:\?(?P<query>.*))?", re.S)
_HOST = re.compile(r"(\[[^\]]+\]|[^:\[\]]*)(?::(\d{0,5}))?")


def backend_of(url: str) -> str:
    if not (match := re.match(r"(\w+)(?:\+\w+)?://", url.strip())):
        raise ConfigurationError(_UNREADABLE)
    if (name := match[1].lower()) not in _BACKENDS:
        raise ConfigurationError(
            f"Tickwatch cannot use a {name!r} database.{did_you_mean(name, _BACKENDS)} Use {_EXAMPLES}."
        )
    return _BACKENDS[name]


def database_url(text: str) -> str:
    """Return the URL without a driver and with only options that ours knows, or raise if it cannot be used."""
    backend, rest = backend_of(text), text.strip().partition("://")[2]
    return f"{backend}://{_file(rest) if backend == 'sqlite' else _server(backend, rest)}"


def _file(rest: str) -> str:
    path, _, query = rest.partition("?")
    options = dict(parse_qsl(query))
    if path and not path.startswith("/"):
        raise ConfigurationError("A SQLite URL has three slashes before its path, as in sqlite:///tickwatch.db.")
    path = path[1:]
    if "uri" in options:
        path = re.sub(r"^file:(//(localhost)?(?=/))?", "", path)
    if unquote(path) in ("", ":memory:") or options.get("mode") == "memory" or options.get("vfs") == "memdb":
        raise ConfigurationError("Jobs run in other processes, so SQLite needs a file, as in sqlite:///tickwatch.db.")
    for name, value in options.items():
        if (name, value) == ("mode", "ro") or name in ("immutable", "nolock", "vfs"):
            raise ConfigurationError(f"Several processes write to Tickwatch's file, so remove {name}= from its URL.")
    return f"/{path}"


def _server(backend: str, rest: str) -> str:
    match = _SERVER.fullmatch(rest)
    assert match is not None
    login, hosts, path, query = (part or "" for part in match.groups())
    pairs = parse_qsl(query)
    # An '@' may stand in the user name or password that an option gives, unless it was taken for the end of the login.
    in_options = sum(value.count("@") for name, value in pairs if path and name in ("user", "password", "options"))
    if f"{hosts}{path}{query}".count("@") > in_options or re.search(r":\d+/.*\?\w+=", login):
        raise ConfigurationError("The database URL has a stray '@'. In a password, write '@' as %40 and '/' as %2F.")
    addresses = [_address(host) for host in hosts.split(",")]
    options: Options = dict(pairs)
    if len(listed := [value for name, value in pairs if name == "host"]) > 1:
        addresses = [_address(host) for host in listed]
    if len(addresses) > 1 and backend == "mysql":
        raise ConfigurationError("A MySQL URL takes one host. Give the name or proxy that leads to the writer.")
    if backend == "postgresql" and (len(addresses) > 1 or "%" in hosts):
        # SQLAlchemy reads a list of hosts, or a socket's folder, only from the options.
        hosts, (names, ports) = "", zip(*addresses, strict=True)
        options |= {"host": ",".join(names), "port": ",".join(port or options.get("port", "5432") for port in ports)}
    query = urlencode((mysql_options if backend == "mysql" else postgres_options)(options), quote_via=quote)
    return f"{login}{hosts}{path}{'?' * bool(query)}{query}"


def _address(text: str) -> tuple[str, str]:
    if not (match := _HOST.fullmatch(text)) or int(match[2] or 0) > 65535:
        raise ConfigurationError(_UNREADABLE)
    return unquote(match[1].strip("[]")), match[2] or ""
