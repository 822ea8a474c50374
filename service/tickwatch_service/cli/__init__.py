"""The `tickwatch` command. Its modules import the core only inside commands, so that help appears at once."""

import atexit
import gc

from tickwatch_service import signals


def main() -> None:
    signals.hold()
    # This process runs no handlers. It imports, and passes large batches along, with next to no cyclic garbage.
    gc.set_threshold(50_000)
    # Python would otherwise walk every object several times on its way out.
    atexit.register(gc.freeze)
    from tickwatch_service.cli.commands import cli

    cli(prog_name="tickwatch")
