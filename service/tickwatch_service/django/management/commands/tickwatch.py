"""`manage.py tickwatch`: the `tickwatch` command, on the project's app."""

import argparse
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from io import BytesIO, TextIOWrapper
from typing import Any, TextIO

from django.core.management import BaseCommand, CommandError, CommandParser

from tickwatch import ConfigurationError
from tickwatch.config import exported
from tickwatch_service.cli.commands import cli
from tickwatch_service.cli.output import complain
from tickwatch_service.cli.wiring import BAD_INPUT
from tickwatch_service.django.project import app_reference, import_tasks


class Command(BaseCommand):  # type: ignore[misc]
    help = "Run any of Tickwatch's commands, such as `tickwatch serve` or `tickwatch jobs list`."
    requires_system_checks = ()

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("args", nargs=argparse.REMAINDER, metavar="COMMAND …")

    def run_from_argv(self, argv: list[str]) -> None:
        # manage.py has applied these two already. All the rest is Tickwatch's, --help and --version included.
        djangos = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        djangos.add_argument("--settings")
        djangos.add_argument("--pythonpath")
        _run(djangos.parse_known_args(argv[2:])[1])

    def handle(self, *args: str, **options: Any) -> None:
        """Serve `call_command`, whose caller must not exit."""
        with ExitStack() as stack:
            for name, redirect in (("stdout", redirect_stdout), ("stderr", redirect_stderr)):
                if stream := options.get(name):
                    stack.enter_context(redirect(stack.enter_context(_copied_to(stream))))
            try:
                _run(list(args))
            except SystemExit as leaving:
                if leaving.code:
                    raise CommandError(f"tickwatch exited with {leaving.code}.", returncode=leaving.code) from None


@contextmanager
def _copied_to(stream: Any) -> Iterator[TextIO]:
    """Commands also write bytes, which a StringIO does not take."""
    with TextIOWrapper(BytesIO(), "utf-8") as text:
        try:
            yield text
        finally:
            text.flush()
            stream.write(text.buffer.getvalue().decode())


def _run(args: list[str]) -> None:
    try:
        import_tasks()
        reference = app_reference()
    except ConfigurationError as error:
        complain(str(error))
        raise SystemExit(BAD_INPUT) from None
    with exported("app", reference):
        cli(args, prog_name="manage.py tickwatch")
