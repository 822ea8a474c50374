"""The `tickwatch` command. Its modules import the core only inside commands, so that help appears at once."""

import atexit
import gc
import os
import signal

# A threshold for the garbage collector. It is not a round number, so that it can be told from an app's own.
_RARELY = 50_021


def main() -> None:
    # Stop signals wait until a command has chosen what they mean. tickwatch.runtime.signals does all the rest, but
    # importing it loads the whole core.
    signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGTERM, signal.SIGINT))
    # Collect garbage rarely: this process runs no handlers, and its imports and large batches make few cycles.
    usual = gc.get_threshold()
    gc.set_threshold(_RARELY)
    # Children do run handlers. They get the usual threshold back, unless the app has chosen one.
    os.register_at_fork(after_in_child=lambda: gc.set_threshold(*usual) if gc.get_threshold()[0] == _RARELY else None)
    # Freezing speeds up the exit, where the garbage collector would otherwise walk every object several times.
    atexit.register(gc.freeze)
    from tickwatch_service.cli.commands import cli

    cli(prog_name="tickwatch")
