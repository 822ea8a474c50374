"""Get log records to the console exactly once, whatever logging the app sets up for itself."""

import logging
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any, TextIO

import msgspec

from tickwatch.runtime.redaction import redact

logger = logging.getLogger("tickwatch")


class FallbackHandler(logging.StreamHandler[TextIO]):
    """Writes only the records that none of the app's own handlers writes to standard output or standard error."""

    def filter(self, record: logging.LogRecord) -> bool:
        consoles = (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)
        return not any(
            isinstance(handler, logging.StreamHandler)
            and not isinstance(handler, FallbackHandler)
            and handler.stream is not None
            and handler.stream in consoles
            and record.levelno >= handler.level
            and handler.filter(record)
            for handler in _handlers_of(logging.getLogger(record.name))
        )


def _handlers_of(source: logging.Logger | None) -> Iterator[logging.Handler]:
    while source:
        yield from source.handlers
        source = source.parent if source.propagate else None


# The handler and the level that `configure_logging` chose.
_chosen: list[tuple[logging.Handler, str]] = []


def configure_logging(level: str = "info", as_json: bool = False) -> None:
    """Send all logging to standard error, as readable lines or as one JSON object a line."""
    handler = FallbackHandler(sys.stderr)
    handler.setFormatter(_JsonFormatter() if as_json else _TextFormatter())
    logging.basicConfig(level=level.upper(), handlers=[handler])
    _chosen[:] = [(handler, level.upper())] * (handler in logging.root.handlers)
    # At INFO, httpx logs the whole URL of each request, including any secret in it.
    logging.getLogger("httpx2").setLevel(logging.WARNING)
    # At INFO it lists its plugins and its assumptions, which say nothing about an upgrade.
    logging.getLogger("alembic").setLevel(logging.WARNING)


class _CommandLevel(int):
    """A level that can be told from the same level set by the app."""


class ImportLogging:
    """Lets an app that the command imports for its children find logging not yet set up, so that its own set-up works.

    The command's handler meanwhile takes the records that no other does.
    """

    def __init__(self) -> None:
        root = logging.root
        self._handlers, self._level = root.handlers[:], root.level
        self._last_resort, self._basic_config = logging.lastResort, logging.basicConfig
        self._from_basic_config: list[logging.Handler] = []
        root.handlers.clear()
        root.setLevel(_CommandLevel(root.level))
        logging.lastResort = next(iter(self._handlers), logging.lastResort)
        logging.basicConfig = self._noting

    def leave_to_app(self) -> None:
        """In the fork server, keep only what the app has set up."""
        self._end()
        if isinstance(logging.root.level, _CommandLevel):
            logging.root.setLevel(logging.WARNING)

    def return_to_command(self) -> None:
        """In the worker, --log-level and --log-format count for more than a plain `basicConfig`."""
        self._end()
        root = logging.root
        if set(self._from_basic_config) & set(root.handlers) or isinstance(root.level, _CommandLevel):
            root.setLevel(self._level)
        root.handlers[:] = [each for each in root.handlers if each not in self._from_basic_config] or self._handlers

    def _noting(self, **options: Any) -> None:
        before = logging.root.handlers[:]
        self._basic_config(**options)
        if not options.get("force"):
            self._from_basic_config += [each for each in logging.root.handlers if each not in before]

    def _end(self) -> None:
        logging.lastResort, logging.basicConfig = self._last_resort, self._basic_config


def restore_logging() -> None:
    """Undo what the app's set-up did to Tickwatch's loggers in passing. A level that it gave them by name stays."""
    for name, each in list(logging.root.manager.loggerDict.items()):
        if name.partition(".")[0] == "tickwatch" and isinstance(each, logging.Logger):
            each.disabled = False
    for handler, level in _chosen:
        logger.setLevel(logger.level or level)
        if handler not in _handlers_of(logger):
            logger.addHandler(handler)


class _TextFormatter(logging.Formatter):
    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%d %H:%M:%S")

    def formatMessage(self, record: logging.LogRecord) -> str:
        # Indent further lines and escape control characters, so an error cannot fake a record or send escape codes.
        text = super().formatMessage(record).replace("\n", "\n    ")
        return "".join(each if each.isprintable() or each == "\n" else repr(each)[1:-1] for each in text)


class _JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage().encode(errors="backslashreplace").decode(),
            **getattr(record, "tickwatch", {}),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return msgspec.json.encode(entry, enc_hook=lambda value: redact(str(value))).decode()
