"""What a shell command really runs. Names are public, so an argument is used only where it cannot be a secret."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from tickwatch_service.crontab import known
from tickwatch_service.crontab.known import Usage
from tickwatch_service.crontab.shell import UNKNOWN, read_script

Words = Sequence[str]

# Far more wrappers than any real line has.
_MAX_DEPTH = 20
_ASSIGNMENT = re.compile(r"\w+=")
_SUBCOMMAND = re.compile(r"[A-Za-z][A-Za-z]*\d?(?:[_:./-][A-Za-z]+\d?)*")
_URL = re.compile(
    rf"(?:https?://(?:[^\s/]*@)?(?P<host>[\w.-]+)(?::\d+)?|{UNKNOWN}(?=/))(?P<path>/[^?#\s]*)?(?:[?#]\S*)?"
)


class Program(NamedTuple):
    label: tuple[str, ...]  # The program's file name, then any subcommand. Empty if it cannot be told safely.
    words: Words  # The command that runs it, without its wrappers. These may hold secrets.


@lru_cache(16_384)
def program_of(command: str, depth: int = 0) -> Program:
    """Return the first of the command's programs that is neither a preparation nor a helper, or the next best."""
    programs = [_program(words, depth) for words in read_script(command).commands]
    return max(programs, key=_weight, default=Program((), ()))


def _weight(program: Program) -> int:
    if not program.label:
        return 1
    if program.label[0] in known.PREPARATIONS or program.label[1:2] in (("ps",), ("is-active",), ("activate",)):
        return 0
    # A bare interpreter runs what it is given inline or through a pipe.
    bare = len(program.label) == 1 and _tool(program.label[0]) in known.WRAPPERS.keys() | known.INTERPRETERS.keys()
    return 2 if bare or program.label[0] in known.HELPERS else 3


def _program(words: Words, depth: int) -> Program:
    while words and _ASSIGNMENT.match(words[0]):
        words = words[1:]
    name = _file_name(words[0]) if words else ""
    if words and not name and words[0].endswith(UNKNOWN) and len(words) > 1 and _is_script(words[1]):
        return _program(words[1:], depth)  # An interpreter in a variable, as in `$PYTHON report.py`.
    if not name or depth > _MAX_DEPTH:
        return Program((), words)
    tool, rest = _tool(name), words[1:]
    if name == "docker-compose" or (name == "docker" and tuple(rest[:1]) == ("compose",)):
        name, tool, rest = "docker-compose", "compose", rest[name == "docker" :]
    after = _skip_options(rest, known.WITH_SUBCOMMANDS.get(tool, Usage()))[0]
    for key, arguments in ((f"{tool} {after[0]}" if after else "", after[1:]), (tool, rest)):
        if usage := known.WRAPPERS.get(key) or known.INTERPRETERS.get(key):
            inner = _wrapped(key, usage, arguments, depth + 1)
            return inner if inner.label else Program((name, *_container(key, usage, arguments)), words)
    if name in (".", "source") and rest and _is_script(rest[0]) and not re.search("env|profile|rc|conf", rest[0]):
        return Program((name, _file_name(rest[0])), words)
    name = "test" if name == "[" else name
    return Program((name, *_subcommand(name if name in known.WITH_SUBCOMMANDS else tool, rest)), words)


def _wrapped(key: str, usage: Usage, arguments: Words, depth: int) -> Program:
    rest, script = _skip_options(arguments, usage)
    # runuser takes its user either with -u or as an operand.
    if script is None and usage.operands and not (key == "runuser" and "-u" in arguments[:2]):
        rest, script = _skip_options(rest[usage.operands :], usage)
    if key == "ssh" and rest:
        script = " ".join(rest)
    if script is not None:
        return program_of(script.replace(UNKNOWN, "${_}"), depth)
    # After an image come arguments for its entry point, which need not be a program.
    if key in ("docker run", "podman run", "compose run") and not (rest and _is_program(rest[0])):
        return Program((), ())
    return _program(rest, depth)


def _container(key: str, usage: Usage, arguments: Words) -> Words:
    """Return the image or service that a container command names."""
    rest = _skip_options(arguments, usage)[0] if key.startswith(("docker ", "podman ", "compose ")) else ()
    image = _file_name(re.sub(r"[:@][^/]*$", "", rest[0])) if rest else ""
    return [image] if image else []


def _skip_options(words: Words, usage: Usage) -> tuple[Words, str | None]:
    """Return the words after the options, or a script that an option gives. An unknown option leaves nothing."""
    options, scripts = usage.options.split(), usage.script.split()
    index, script_follows = 0, False
    while index < len(words) and words[index].startswith("-"):
        word, index = words[index], index + 1
        if word == "--":
            break
        if re.fullmatch(r"-\d+|--[\w-]+=.*", word):
            continue
        whole = word.startswith("--") or word in options or f"{word}=" in options
        flags = [word] if whole else [f"-{letter}" for letter in word[1:]]
        for position, flag in enumerate(flags, 1):
            if f"{flag}=" in options:
                index += position == len(flags)
                break
            if flag not in options and flag not in scripts:
                return (), None
            script_follows |= flag in scripts
    rest = words[index:]
    return ((), rest[0]) if script_follows and rest else (rest, None)


def _subcommand(tool: str, arguments: Words) -> Words:
    if tool in ("curl", "wget", "lynx"):
        return _destination(arguments)
    if tool == "run-parts":
        return [name for word in arguments if word.startswith("/") and (name := _file_name(word.rstrip("/")))][:1]
    # Symfony projects name their command line `console`, or `adminconsole` and the like.
    if usage := known.WITH_SUBCOMMANDS.get("console" if tool.endswith("console") else tool):
        rest = _skip_options(arguments, usage)[0]
        if tool in ("npm", "yarn", "pnpm") and rest and rest[0] == "run":
            rest = _skip_options(rest[1:], usage)[0]
        words = [word if _SUBCOMMAND.fullmatch(word) else "" for word in rest[: 1 + (tool in known.WITH_TWO_WORDS)]]
        return words[: words.index("")] if "" in words else words
    first = arguments[0].lstrip("-") if arguments and tool not in known.HELPERS | known.PREPARATIONS else ""
    return [first] if _is_safe(first) else []


def _is_safe(word: str) -> bool:
    return known.SAFE_WORDS.issuperset(re.split("[_:/-]", word))


def _destination(arguments: Words) -> Words:
    """Return the script that a request is for, or else its domain. Any other part of a URL may be a secret."""
    urls = [url for word in arguments if (url := _URL.fullmatch(word))]
    if len(urls) != 1:
        return []
    last = (urls[0]["path"] or "").rstrip("/").rpartition("/")[2]
    if _is_safe(last) or re.fullmatch(r"[a-z_-]{1,20}\.php", last):
        return [last]
    domain = re.search(r"(?:^|\.)([a-z-]+(?:\.com?)?\.(?!onion)[a-z]+)$", urls[0]["host"] or "")
    return [domain[1]] if domain else []


def _file_name(word: str) -> str:
    name = word.rpartition("/")[2]
    unsafe = re.search(r"://|^-|\s.*[:=]", word) or re.search(rf"[\s=@?{UNKNOWN}]", name)
    # A word with blanks is a path only if it starts like one. Otherwise it is a whole command in quotes.
    return "" if unsafe or (" " in word and not re.fullmatch(r"/\S+(?: \w\S*)+", word)) else name


def _tool(name: str) -> str:
    """Return a program's name without its version."""
    return re.sub(r"(?<=[a-z])[\d.]+$", "", name)


def _is_script(word: str) -> bool:
    return bool(re.search(r"\.(?:py|php|sh|bash|rb|pl|js|mjs|ts|jar|R)$", word)) and bool(_file_name(word))


def _is_program(word: str) -> bool:
    tool = _tool(word.rpartition("/")[2])
    tables = (known.WRAPPERS, known.INTERPRETERS, known.WITH_SUBCOMMANDS, ("tar", "rsync", "pg_dump", "mysqldump"))
    return _is_script(word) or any(tool in table for table in tables)
