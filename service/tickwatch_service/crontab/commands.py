"""What follows the schedule on a job line: the user, flags, the command and its input."""

import pwd
import re
import shutil
from collections.abc import Callable

from tickwatch.cron.fields import WEEKDAY_NAMES
from tickwatch.errors import ConfigurationError
from tickwatch_service.crontab import known

_USER = re.compile(r"(?P<user>\w[\w.@-]*\$?)(?:[ \t]+(?P<rest>.*))?", re.ASCII)
_DAY = "|".join(f"{name}|{name[:3]}" for name in WEEKDAY_NAMES)
_SIXTH_FIELD = re.compile(rf"(?:[\d*?][\d*/,#-]*L?|(?:{_DAY})(?:[-,](?:{_DAY})|[#/]\d|L)*)(?:[ \t]|$)", re.IGNORECASE)
_FLAGS = re.compile(r"(?:-[nqs]+(?:[ \t]+|$))+")
_KNOWN = {*known.WRAPPERS, *known.INTERPRETERS, *known.WITH_SUBCOMMANDS, *known.PREPARATIONS, *known.HELPERS}
_KEYWORDS = {"if", "for", "while", "until", "case", "eval", "builtin"}


def split_user(rest: str, user_column: bool) -> tuple[str | None, str]:
    match = _USER.fullmatch(rest)
    if _SIXTH_FIELD.match(rest) and not (user_column and match and _is_account(match["user"])):
        raise ConfigurationError(
            "A crontab has five time fields, with no seconds or year. Remove the extra one, "
            "or if that word is the program, give its path."
        )
    if not user_column:
        return None, rest
    if match:
        return match["user"], match["rest"] or ""
    raise ConfigurationError(
        "A system crontab needs a user between the schedule and the command. For a file with none, use --crontab."
    )


def check_for_user_column(text: str, path: str, notice: Callable[[str], None]) -> None:
    """Object if the command in a user's crontab seems to begin with a user's name."""
    match = _USER.fullmatch(text)
    if not match or not re.match(r"[\w/$~.\[({]", match["rest"] or ""):
        return
    word, advice = match["user"], "If the file has a user column, give it with --system-crontab."
    if word.rstrip("0123456789.") in _KNOWN or word in _KEYWORDS or _is_program(word, path):
        return
    if _is_account(word):
        raise ConfigurationError(f"The command begins with {word!r}, which is a user here and not a program. {advice}")
    if re.match(r"/|cd |test |\[ ", match["rest"]) or match["rest"].split()[0].rstrip("0123456789.") in _KNOWN:
        notice(f"The command's first word is no program on its PATH. {advice}")


def without_flags(text: str, notice: Callable[[str], None]) -> str:
    """Drop the flags that cronie and the BSDs take before a command."""
    if flags := _FLAGS.match(text):
        notice(
            f"{flags[0].strip()} is for cronie or BSD's cron, and is not run as part of the command. It changes "
            "nothing here: no mail is sent, every run is logged, and by default runs do not overlap."
        )
        text = text[flags.end() :]
    if text.startswith("-"):
        raise ConfigurationError("A command cannot begin with '-'. The only flags before one are -n, -q and -s.")
    return text


def split_input(text: str) -> tuple[str, str | None]:
    r"""Return the command, in which \\ is one backslash, and its input, in which each further % is a newline."""
    end = next((match.start() for match in re.finditer(r"\\.|%", text) if match[0] == "%"), len(text))
    stdin = re.sub(r"\\%|%", lambda match: "\n" if match[0] == "%" else "%", text[end + 1 :])
    return re.sub(r"\\([\\%])", r"\1", text[:end]), stdin.removesuffix("\n") + "\n" if stdin else None


def _is_account(name: str) -> bool:
    try:
        pwd.getpwnam(name)
    except KeyError:
        return False
    return True


def _is_program(name: str, path: str) -> bool:
    return shutil.which(name, path=path) is not None
