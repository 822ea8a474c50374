"""The variables that a line's command gets."""

import os
import pwd
import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from tickwatch.tasks.runners import clean_environment
from tickwatch_service.crontab.entries import CRON_PATH, Entry

# Debian's /etc/pam.d/cron has pam_env read these, in this order.
SYSTEM_FILES = (Path("/etc/environment"), Path("/etc/default/locale"))

# As pam_env reads a line: a # ends it even inside quotes, and nothing is expanded.
_VARIABLE = re.compile(r"^[ \t]*(?:export )?(\w+)=([^#\n]*)", re.MULTILINE | re.ASCII)
# These describe Tickwatch's own account, which need not be the line's.
_OF_THE_ACCOUNT = ("HOME", "USER")


def system_variables() -> dict[str, str]:
    found = {}
    for file in SYSTEM_FILES:
        try:
            text = file.read_text(errors="replace")
        except OSError:
            continue  # As for pam_env, a missing or unreadable file sets nothing.
        for name, value in _VARIABLE.findall(text.replace("\\\n", "")):
            found[name] = re.sub(r"""["']$""", "", value[1:]) if value.startswith(("'", '"')) else value
    return found


def passed_variables(patterns: Sequence[str]) -> dict[str, str]:
    """Return those of this process's variables that the `crontab_env` setting names."""
    return {
        name: value
        for name, value in clean_environment().items()
        if name in patterns or (name not in _OF_THE_ACCOUNT and any(fnmatchcase(name, each) for each in patterns))
    }


def environment_of(entry: Entry, system: Mapping[str, str], passed: Mapping[str, str]) -> dict[str, str]:
    try:
        account = pwd.getpwnam(entry.user) if entry.user else pwd.getpwuid(os.geteuid())
        name, home = account.pw_name, account.pw_dir
    except KeyError:
        # A container may run under a number that has no account, and a preview may name another machine's users.
        name, home = entry.user or str(os.geteuid()), "/"
    defaults = {"HOME": home, "PATH": CRON_PATH}
    return {**system, **defaults, **passed, **entry.environment, "SHELL": entry.shell, "LOGNAME": name}
