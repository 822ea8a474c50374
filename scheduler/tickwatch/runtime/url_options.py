"""Translate the options in a database URL, as providers and other drivers spell them, into those of our drivers."""

import re
from collections.abc import Collection

from tickwatch.errors import ConfigurationError, did_you_mean

Options = dict[str, str]

_LIBPQ = """
    service user password passfile channel_binding connect_timeout dbname host hostaddr port client_encoding options
    application_name fallback_application_name keepalives keepalives_idle keepalives_interval keepalives_count
    tcp_user_timeout sslmode sslnegotiation sslcompression sslcert sslkey sslcertmode sslpassword sslrootcert sslcrl
    sslcrldir sslsni requirepeer require_auth min_protocol_version max_protocol_version ssl_min_protocol_version
    ssl_max_protocol_version gssencmode krbsrvname gsslib gssdelegation target_session_attrs load_balance_hosts
    oauth_issuer oauth_client_id oauth_client_secret oauth_scope sslkeylogfile
""".split()  # noqa: SIM905
_PYMYSQL = """
    user password host port database unix_socket bind_address collation sql_mode init_command program_name
    read_default_file read_default_group connect_timeout read_timeout write_timeout local_infile client_flag
    ssl_ca ssl_capath ssl_cert ssl_key ssl_key_password ssl_cipher
""".split()  # noqa: SIM905
_NUMBERS = ("connect_timeout", "read_timeout", "write_timeout", "client_flag")
# These tune another client's pool, caches or conversions. Tickwatch chooses its own, and detects a pooler by itself.
_IGNORED = """
    pgbouncer supa connection_limit pool_timeout statement_cache_size prepared_statement_cache_size
    prepared_statement_name_func prepare_threshold max_cached_statement_lifetime command_timeout cursor_factory
    row_factory uselibpqcompat reconnect charset use_unicode autocommit binary_prefix parsetime servertimezone
""".split()  # noqa: SIM905

# Each of libpq's TLS modes, with its other spellings.
_TLS_MODES = {
    "disable": ("disabled", "false", "0", "no", "off"),
    "allow": (),
    "prefer": ("preferred",),
    "require": ("required", "true", "1", "yes", "on", "no-verify", "skip-verify", "accept-invalid-certs"),
    "verify-ca": (),
    "verify-full": ("verify-identity", "strict", '{"rejectunauthorized":true}'),
}
_TLS_NAMES = ("ssl", "sslmode", "ssl-mode", "ssl_mode", "usessl", "tls", "sslaccept")
# Stands for the SSLContext of an engine, whose keys cannot be read back.
TLS_OBJECT = "sslcontext"
_ON = ("true", "1", "yes", "on")


def postgres_options(given: Options) -> Options:
    options = dict(given)
    if mode := _take_tls_mode(options):
        options["sslmode"] = mode
    # The default needs no setting, which a pooler would refuse.
    if (schema := options.pop("schema", "public")) != "public":
        options["search_path"] = '"' + schema.replace('"', '""') + '"'
    for name in ("search_path", "currentSchema"):
        if path := options.pop(name, None):
            options["options"] = f"{options.get('options', '')} {server_setting('search_path', path)}".strip()
    if "," in options.get("host", ""):
        # Otherwise the first host that answers is used, even if it is a standby.
        options.setdefault("target_session_attrs", "read-write")
    return _known(options, _LIBPQ, "PostgreSQL")


def mysql_options(given: Options) -> Options:
    """The result's `sslmode` has one of libpq's values, and the MySQL dialect acts on it."""
    options = dict(given)
    mode = _take_tls_mode(options)
    disabled, verify, identity = (
        options.pop(name, "").lower() in _ON for name in ("ssl_disabled", "ssl_verify_cert", "ssl_verify_identity")
    )
    hostname = options.pop("ssl_check_hostname", "true").lower() in _ON
    options = {re.sub("^ssl-", "ssl_", name): value for name, value in options.items()}
    if disabled:
        mode = "disable"
    elif identity or verify:
        mode = "verify-full" if identity or mode == "verify-full" else "verify-ca"
    elif options.keys() & {"ssl_ca", "ssl_capath"} and mode in (None, "require"):
        mode = "verify-full" if hostname and not mode else "verify-ca"
    elif any(name.startswith("ssl_") for name in options):
        mode = mode or "require"
    return _known(options, _PYMYSQL, "MySQL") | ({"sslmode": mode} if mode else {})


def server_setting(name: str, value: str) -> str:
    """Write one of PostgreSQL's settings for libpq's `options`."""
    return "-c" + re.sub(r"([\\\s])", r"\\\1", f"{name}={value}")


def _take_tls_mode(options: Options) -> str | None:
    """Remove the options that name a TLS mode, and return the strictest."""
    modes = []
    for name in [name for name in options if name.lower() in _TLS_NAMES]:
        value = options.pop(name).lower().replace("_", "-").replace(" ", "")
        if value == TLS_OBJECT:
            raise ConfigurationError(
                "The engine's SSLContext cannot be copied. Give Tickwatch a URL with sslmode=verify-full, and name "
                "the authority's file with sslrootcert= on PostgreSQL or ssl_ca= on MySQL."
            )
        if not (found := [mode for mode, others in _TLS_MODES.items() if value in (mode, *others)]):
            raise ConfigurationError(f"The database option {name!r} must be one of {', '.join(_TLS_MODES)}.")
        modes += found
    return max(modes, key=list(_TLS_MODES).index, default=None)


def _known(options: Options, known: Collection[str], server: str) -> Options:
    kept = {name: value for name, value in options.items() if name.lower() not in _IGNORED}
    for name, value in kept.items():
        if name not in known:
            hint = did_you_mean(name, known) or " Remove it."
            raise ConfigurationError(f"Tickwatch cannot connect to {server} with the option {name!r}.{hint}")
        if name in _NUMBERS and not value.isdecimal():
            raise ConfigurationError(f"The database option {name!r} must be a whole number.")
    return kept
