"""The lines of one crontab, as crontab(5) defines them. Messages never quote a command or a variable's value."""

import re
import shlex
from functools import cached_property
from pathlib import Path

from tickwatch.cron import find_zone
from tickwatch.errors import ConfigurationError
from tickwatch_service.crontab.commands import check_for_user_column, split_input, split_user, without_flags
from tickwatch_service.crontab.comments import describing, is_legend
from tickwatch_service.crontab.entries import CRON_PATH, Crontab, CrontabError, Entry, locate
from tickwatch_service.crontab.names import check_name
from tickwatch_service.crontab.schedules import read_schedule
from tickwatch_service.crontab.shell import read_script
from tickwatch_service.crontab.zones import machine_zone, zone_named

MAX_LINE_LENGTH = 10_000
MAX_JOBS = 10_000
MAX_VARIABLES = 1_000
# In minutes, as in cronie.
MAX_RANDOM_DELAY = 24 * 60

_BLANKS = " \t"
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_OPTIONS = re.compile(r"(?<!#)#++\s*tickwatch\s*:(.*)", re.IGNORECASE)
_VARIABLE = re.compile(r"""(["']?)(?P<name>[^\s="'@*]+)\1[ \t]*=[ \t]*(?P<value>.*)""")
_JOB = re.compile(
    r"(?P<schedule>@\w+|(?:[\d*~]|H\b)[\w*?/,#~()-]*(?:[ \t]+[\w*?/,#~()-]+){4})(?:[ \t]+(?P<rest>.*))?",
    re.ASCII,
)


class Parser:
    """Parses one file. The entries have no names yet."""

    def __init__(self, file: Path, *, user_column: bool, timezone: str | None) -> None:
        self._file = file
        self._user_column = user_column
        self._timezone = timezone
        self._result = Crontab([], [])
        self._line = 0
        self._environment: dict[str, str] = {}
        self._options: dict[str, str] = {}
        self._options_line = 0
        self._comments: list[str] = []  # Those directly above the line.

    def parse(self, text: str) -> Crontab:
        for number, line in enumerate(re.split(r"\r\n?|\n", text), 1):
            self._line = number
            try:
                self._read(line.strip(_BLANKS))
            except ConfigurationError as error:
                raise CrontabError(self._file, number, str(error)) from None
        if self._options:
            cause = "No job follows these options. Put the comment above the line that it is for."
            raise CrontabError(self._file, self._options_line, cause)
        return self._result

    def _read(self, line: str) -> None:
        if len(line) > MAX_LINE_LENGTH:
            raise ConfigurationError(f"A line can have {MAX_LINE_LENGTH} characters at most. Move it into a script.")
        options = _OPTIONS.fullmatch(line)
        if line.startswith("#") and not options:
            self._read_comment(line)
        elif _NOT_TEXT.search(line):
            raise ConfigurationError("This is not UTF-8 text. Save the file as UTF-8.")
        elif options:
            self._read_options(options[1])
        elif variable := _VARIABLE.fullmatch(line):
            self._read_variable(variable["name"], _unquote(variable["value"]))
        elif job := _JOB.fullmatch(line):
            self._read_job(" ".join(job["schedule"].split()), job["rest"] or "")
        elif line.strip():
            raise ConfigurationError(
                "Expected NAME=value, a # comment, or a job: five time fields (minute, hour, day of month, month, "
                f"day of week) or a word such as @daily, then {'a user and ' if self._user_column else ''}a command."
            )
        if not line.startswith("#"):
            self._comments = []

    def _read_comment(self, line: str) -> None:
        if _is_job(line.lstrip("#" + _BLANKS)):
            # The job was commented out, and its options and comments must not pass to the next one.
            self._options, self._comments = {}, []
        elif is_legend(line):
            self._comments = []
        else:
            self._comments.append(line)

    def _read_options(self, text: str) -> None:
        example = "Write options like this: # tickwatch: name=backup timeout=300"
        try:
            words = shlex.split(text)
        except ValueError as error:
            raise ConfigurationError(f"{error}. {example}") from None
        for word in words:
            key, equals, value = word.partition("=")
            key = key.lower().replace("-", "_")
            if not (equals and key.isidentifier()):
                raise ConfigurationError(f"{word!r} is not option=value. {example}")
            if key in self._options:
                raise ConfigurationError(f"The option {key!r} is set twice for one job. Remove one.")
            if key in ("cron", "every"):
                raise ConfigurationError(f"The job's own line sets its schedule. Remove the option {key!r}.")
            if key == "name":
                check_name(value)
            self._options[key] = find_zone(value).key if key == "timezone" else value
        self._options_line = self._line

    def _read_variable(self, name: str, value: str) -> None:
        if name == "LOGNAME":
            self._notice("LOGNAME is ignored: as in cron, it is always the user's name.")
            return
        if name == "CRON_TZ" and value:
            zone_named(value)
        if name == "RANDOM_DELAY" and not (re.fullmatch("[0-9]{0,4}", value) and int(value or 0) <= MAX_RANDOM_DELAY):
            raise ConfigurationError(f"RANDOM_DELAY is a whole number of minutes, from 0 to {MAX_RANDOM_DELAY}.")
        if name == "TZ":
            self._notice(
                "As in Debian's cron, TZ sets the time zone of the commands, but not of their schedules. "
                "For those, set CRON_TZ."
            )
        if name == "MAILTO" and value:
            self._notice("MAILTO is ignored: Tickwatch sends no mail. To hear of failures, set alert_urls.")
        self._environment[name] = value
        if len(self._environment) > MAX_VARIABLES:
            raise ConfigurationError(f"A crontab can set {MAX_VARIABLES} variables at most. Remove some.")

    def _read_job(self, schedule: str, rest: str) -> None:
        if len(self._result.entries) == MAX_JOBS:
            raise ConfigurationError(f"A crontab can have {MAX_JOBS} jobs at most. Split it into several files.")
        options, self._options = self._options, {}
        zone = zone_named(options.pop("timezone", "") or self._environment.get("CRON_TZ") or self._default_zone)
        user, text = split_user(rest, self._user_column)
        for notice in read_schedule(schedule, zone).notices:
            self._notice(notice)
        if not user:
            check_for_user_column(text, self._environment.get("PATH", CRON_PATH), self._notice)
        command, stdin = split_input(without_flags(text, self._notice))
        if not command:
            raise ConfigurationError(f"The command is missing. Add it after the {'user' if user else 'schedule'}.")
        if stdin is not None and command.rstrip("\"'").endswith("+"):
            self._notice(r"The command ends at its first %, as in cron. For a date format, write \%.")
        if _OPTIONS.search(text):
            self._notice("Options after a command are ignored. Put the comment on the line above.")
        entry = Entry(
            chosen_name=options.pop("name", ""),
            schedule=schedule,
            timezone=zone,
            text=text,
            command=command,
            stdin=stdin,
            shell=self._environment.get("SHELL") or "/bin/sh",
            environment=dict(self._environment),
            user=user,
            options=options,
            file=self._file,
            line=self._line,
            comment=describing([read_script(command).comment]) or describing(self._comments),
            random_delay=int(self._environment.get("RANDOM_DELAY") or 0),
        )
        self._result.entries.append(entry)

    @cached_property
    def _default_zone(self) -> str:
        return self._timezone or machine_zone()

    def _notice(self, message: str) -> None:
        self._result.notices.append(locate(self._file, self._line, message))


def _is_job(text: str) -> bool:
    job = _JOB.fullmatch(text)
    if not job:
        return False
    try:
        read_schedule(job["schedule"], "UTC")
    except ConfigurationError:
        return job["schedule"].endswith("*")  # A faulty job, which prose that starts with a number is not.
    return True


def _unquote(value: str) -> str:
    if not value.startswith(("'", '"')):
        return value
    if len(value) < 2 or value[-1] != value[0]:
        raise ConfigurationError("A quoted value must end with the same quote. Put any comment on a line of its own.")
    return value[1:-1]
