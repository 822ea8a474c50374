"""Sign webhooks as the Standard Webhooks specification says."""

import base64
import hmac

from tickwatch.errors import ConfigurationError

_PREFIX = "whsec_"


def signing_keys(secret: str) -> list[bytes]:
    """Return the key that the specification's libraries make of this secret and, for plain text, the text itself."""
    prefixed, encoded = secret.startswith(_PREFIX), secret.removeprefix(_PREFIX).strip()
    try:
        padding = "=" * (-len(encoded) % 4) if prefixed else "=="
        key = base64.b64decode(encoded + padding, validate=prefixed)
    except ValueError:
        key = b""
    if not key:
        raise ConfigurationError(
            f"The alert secret cannot be read as base64, so receivers could not verify it. Write {_PREFIX} and then "
            f"the key in base64, as this prints: echo {_PREFIX}$(openssl rand -base64 32)"
        )
    return [key] if prefixed else [key, secret.encode()]


def signatures(keys: list[bytes], content: bytes) -> str:
    return " ".join(f"v1,{base64.b64encode(hmac.digest(key, content, 'sha256')).decode()}" for key in keys)
