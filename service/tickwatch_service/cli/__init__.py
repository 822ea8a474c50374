"""The `tickwatch` command. Its modules import the core only inside commands, so that help appears at once."""

import atexit
import gc
import signal


def main() -> None:
    # Stop signals wait until a command has chosen what they mean. tickwatch.runtime.signals does all the rest, but
    # importing it loads the whole core.
    signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGTERM, signal.SIGINT))
    # Collect garbage rarely: this process runs no handlers, and its imports and large batches make few cycles.
    gc.set_threshold(50_000)
    # Freezing speeds up the exit, where the garbage collector would otherwise walk every object several times.
    atexit.register(gc.freeze)
    from tickwatch_service.cli.commands import cli

    cli(prog_name="tickwatch")
