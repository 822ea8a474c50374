"""The `tickwatch` command. Its modules import the core only inside commands, so that help appears at once."""

from tickwatch_service import signals


def main() -> None:
    signals.hold()
    from tickwatch_service.cli.commands import cli

    cli(prog_name="tickwatch")
