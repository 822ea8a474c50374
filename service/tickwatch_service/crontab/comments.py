"""Choose the comment that is shown with a job line."""

import re

MAX_LENGTH = 200

# Commands are never stored, and people keep old commands, variables and passwords in comments.
_UNSAFE = re.compile(
    r"://|[=$`|<>]|(?:^|\s)(?:--?[a-z]|[~.]?/\S)|\S:\S+@|(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{16}"
    r"|(?:pass(?:word|wd|phrase)?|pwd?|secret|token|key|credentials?|login)\b(?:.*:|.* (?:is|was) | \S*\d)",
    re.IGNORECASE,
)
_LEGEND = re.compile(r"(?:m|min|minute)\s+(?:h|hr|hour)\s|[*@]", re.IGNORECASE)


def describing(comments: list[str]) -> str:
    """Join the comments that are prose. One that may hold a command or a secret is left out whole."""
    lines = [" ".join(comment.strip("# \t").split()) for comment in comments]
    prose = (line for line in lines if line.isprintable() and any(map(str.isalpha, line)))
    text = " ".join(line for line in prose if not _UNSAFE.search(line) and not _LEGEND.match(line))
    return text if len(text) <= MAX_LENGTH else text[: MAX_LENGTH - 1] + "…"


def is_legend(comment: str) -> bool:
    """Say whether this is the `# m h dom mon dow` line, which ends the help text at the top of a new crontab."""
    return bool(_LEGEND.match(comment.lstrip("# \t")))
