"""Keep the secrets in URLs out of logs, errors and pages."""

import re

_CREDENTIALS = re.compile(r"(?<=://)([^:/\s]*):\S*@")
_SECRET_PARAMETER = re.compile(r"(?i)\b(\w*(?:password|passwd|pwd|secret|token))=[^&\s]*")


def redact(text: str) -> str:
    """Mask the passwords of any URLs in the text."""
    return _CREDENTIALS.sub(r"\1:***@", _SECRET_PARAMETER.sub(r"\1=***", text))
