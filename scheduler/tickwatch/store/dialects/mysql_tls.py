"""Turn the TLS options of a MySQL URL into PyMySQL's arguments."""

import ssl
from collections.abc import Mapping
from typing import Any

from tickwatch.errors import ConfigurationError


def tls_arguments(options: Mapping[str, Any]) -> dict[str, Any]:
    mode = options.get("sslmode", "prefer")
    if mode in ("disable", "allow", "prefer"):
        return {"ssl_disabled": mode == "disable"}
    try:
        context = ssl.create_default_context(cafile=options.get("ssl_ca"), capath=options.get("ssl_capath"))
        if "ssl_cert" in options:
            context.load_cert_chain(options["ssl_cert"], options.get("ssl_key"), options.get("ssl_key_password"))
        if "ssl_cipher" in options:
            context.set_ciphers(options["ssl_cipher"])
    except OSError as error:
        raise ConfigurationError(f"A TLS file or cipher in the database URL cannot be used: {error}") from None
    # The certificates that MySQL makes for itself fail the strict checks.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    context.check_hostname = mode == "verify-full"
    context.verify_mode = ssl.CERT_NONE if mode == "require" else ssl.CERT_REQUIRED
    return {"ssl": context}
