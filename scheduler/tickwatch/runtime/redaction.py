"""Keep the secrets in URLs and connection strings out of logs, errors and pages, and leave all other text alone."""

import re

# A password that was not escaped may hold any of `/?#@`, so its end is found by what follows it.
_CREDENTIALS = re.compile(
    r"""
    (?P<web>(?<=http:)|(?<=https:)|(?<=ws:)|(?<=wss:))?+(?<=:)//
    (?P<user>[^:/?#\s"\[]*):
    # Digits that end here are the port of a host. Few of them, in a database's URL, are more likely a password.
    (?!(?(web)\d{1,5}|\d{4,5})[/?#,;')\]>])
    (?:(?!://)[^\s"@])*@
    (?:[^\s/?#"@]*@)*
    # In a database's URL, only these options can hold an '@' of their own.
    (?(web)|(?:(?:(?![?&](?:user|password|options|application_name)=|://)[^\s,"'@])*@)*)
    """,
    re.VERBOSE | re.IGNORECASE,
)
_PARAMETER = re.compile(
    r"""
    \b(?P<name>\w*(?:password|passwd|pwd|secret|token))=
    (?:
        (?P<quote>["'])[^\n]{0,200}?(?P=quote)(?!\w)
        # A bare value ends at the next parameter, or at the punctuation that closes what it stands in.
        | [^&\s]+?(?=[&\s]|$|[,;]\w{1,64}=|["')\]},;]{1,5}(?:\s|$)|"[,:}\]])
    )
    """,
    re.VERBOSE | re.IGNORECASE,
)
# Positions in a listing, the shell's working directory, and settings that have no value.
_NO_SECRET = re.compile(
    r"(?i:(?:\w*_)?(?:next|prev|previous|page|pagination|continuation|cursor|resume|sync|starting|fencing|per)"
    r"_?(?:page_?)?token=.*)|(?:OLD)?PWD=/.*|\w+=(?i:none|null|true|false|''|\"\")"
)


def redact(text: str) -> str:
    """Mask the passwords in URLs, and the values of parameters such as `password=` and `api_token=`."""
    return _CREDENTIALS.sub(r"//\g<user>:***@", _PARAMETER.sub(_mask_parameter, text))


def _mask_parameter(found: re.Match[str]) -> str:
    if _NO_SECRET.fullmatch(found[0]):
        return f"{found['name']}={_PARAMETER.sub(_mask_plainly, found[0].partition('=')[2])}"
    return _mask_plainly(found)


def _mask_plainly(found: re.Match[str]) -> str:
    quote = found["quote"] or ""
    return f"{found['name']}={quote}***{quote}"
