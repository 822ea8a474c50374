"""Rewrite the Redis URLs that providers hand out into the form that redis-py reads."""

from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from tickwatch.errors import ConfigurationError, did_you_mean

_SCHEMES = {"redis": "redis", "rediss": "rediss", "valkey": "redis", "valkeys": "rediss", "unix": "unix"}
_OPTIONS = """
    db username password client_name protocol health_check_interval max_connections retry_on_timeout retry_on_error
    socket_timeout socket_connect_timeout socket_keepalive socket_read_size
""".split()  # noqa: SIM905
_TLS_OPTIONS = """
    ssl_ca_certs ssl_ca_data ssl_ca_path ssl_cert_reqs ssl_certfile ssl_check_hostname ssl_ciphers ssl_keyfile
    ssl_min_version ssl_password ssl_include_verify_flags ssl_exclude_verify_flags ssl_validate_ocsp
    ssl_validate_ocsp_stapled
""".split()  # noqa: SIM905
# The cache stores bytes, and the resolver chooses the address family.
_IGNORED = ("decode_responses", "encoding", "family")
# No message repeats the URL, which may hold a password in a place where none can be recognised.
_UNREADABLE = (
    "The Redis URL cannot be read. It should look like redis://:password@host:6379/0, or rediss://… for TLS. "
    "In a password, write '?' as %3F, '/' as %2F, '#' as %23 and '@' as %40."
)


def redis_url(text: str) -> str:
    """Return the URL as redis-py reads it, or raise if it cannot be used."""
    try:
        url = urlsplit(text.strip())
        scheme, _ = _SCHEMES[url.scheme], url.port
    except (KeyError, ValueError):
        raise ConfigurationError(_UNREADABLE) from None
    options = dict(parse_qsl(url.query))
    rest = f"{url.path}?{url.query}#{url.fragment}"
    if rest.count("@") > sum(options.get(name, "").count("@") for name in _OPTIONS) and scheme != "unix":
        raise ConfigurationError(_UNREADABLE)
    switches = {options.pop(name, "false").lower() for name in ("ssl", "tls")}
    if scheme == "redis" and switches - {"false", "0", "no", "off"}:
        scheme = "rediss"
    options = {name: value for name, value in options.items() if name not in _IGNORED}
    for name in options:
        if name in _TLS_OPTIONS and scheme != "rediss":
            raise ConfigurationError(f"The Redis URL has the option {name!r}, so it must begin with rediss://.")
        if name not in _OPTIONS + _TLS_OPTIONS:
            hint = did_you_mean(name, _OPTIONS + _TLS_OPTIONS) or " Remove it."
            raise ConfigurationError(f"The Redis URL has the unknown option {name!r}.{hint}")
    if "ssl_cert_reqs" in options:
        # Celery's URLs spell it CERT_REQUIRED.
        options["ssl_cert_reqs"] = options["ssl_cert_reqs"].lower().removeprefix("cert_")
    query = urlencode(options, quote_via=quote)
    return f"{scheme}://{url.netloc}{url.path}{'?' * bool(query)}{query}"
