"""The names that release 0.1 gave to crontab lines, by which the tasks that it stored are recognised.

It named a line after its first program, and numbered namesakes in the order of their commands. Nothing here may change.
"""

import re
from collections.abc import Iterator

from tickwatch_service.crontab.entries import Entry
from tickwatch_service.crontab.names import clean, in_file

_EXPANSION = r"""\$\([^()'"`\\$]*\)|`[^'"`\\$]*`|\$\{\w+\}|\$(?![({\['])"""
_WORD = rf"""(?!\#)(?:[^ \t;&|()<>'"`\\$]|\\.|'[^']*'|"(?:[^"`\\$]|\\.|{_EXPANSION})*+"|{_EXPANSION})++"""
_TOKEN = re.compile(
    rf"[ \t]*(?:(?:&|\d*+)(?:>>|[<>][&|]?)[ \t]*{_WORD}|(?P<end>[;&|)])|(?P<open>\((?!\())|(?P<word>{_WORD}))"
    r"(?(word)(?=[ \t;&|)<>]|$))"
)

# The word after one of these is a program, unless it is an option.
_PREFIXES = {"!", "{", "}", "if", "then", "elif", "else", "fi", "exec", "env", "nice", "nohup", "time", "chronic"}
# These commonly come before the command that does the work.
_PREPARATIONS = {"[", "test", "command", "cd", ".", "source", "export", "set", "umask", "sleep", "true", ":"}


def _program_of(command: str) -> str:
    """Return the file name of the command's main program, or nothing if that cannot be told safely."""
    first = ""
    for words in _simple_commands(command):
        program = _program(words)
        if program and program not in _PREPARATIONS:
            return program
        first = first or program
    return "test" if first == "[" else first


def _simple_commands(command: str) -> Iterator[list[str]]:
    words: list[str] = []
    position = 0
    while (token := _TOKEN.match(command, position)) and token["word"] != "[[":
        if token["open"] and not _PREFIXES.issuperset(words):
            break  # Not a subshell: perhaps an array.
        position = token.end()
        if token["word"]:
            words.append(token["word"])
        elif token["end"]:
            yield words
            words = []
    yield words


def _program(words: list[str]) -> str:
    prefix = ""
    for word in words:
        if word.lstrip("\"'\\").startswith("-"):
            return prefix
        if "=" in word:
            continue
        if re.search(r"[\s`(]", word):
            return "command"
        program = re.sub(r"""['"\\]""", "", word).rpartition("/")[2]
        if program not in _PREFIXES:
            return program
        prefix = program
    return ""


def released_name(entry: Entry) -> str:
    """Return the name without its number."""
    return in_file(entry, clean(_program_of(_command(entry))) or "command")


def released_order(entry: Entry) -> tuple[object, ...]:
    environment = sorted(item for item in entry.environment.items() if item[0] != "CRON_TZ")
    what = (_command(entry), entry.stdin or "", entry.user or "", str(entry.file), environment)
    return (*what, sorted(entry.options.items()), "" if entry.reboot else entry.schedule, entry.timezone)


def _command(entry: Entry) -> str:
    text = re.sub(r"\\.|%", lambda match: {"%": "\n", r"\%": "%"}.get(match[0], match[0]), entry.text)
    return text.partition("\n")[0]
