"""The memory that an async child shares with its worker, who can use it even while the child's loop is blocked.

It is an array of 64-bit numbers. Each has one writer.
"""

import os
import signal
import struct

# Written by the child: the job whose code is running at this instant, the last job to have started, and when the loop
# last turned, in nanoseconds on the monotonic clock.
RUNNING, STARTED, TURNED = 0, 1, 2
# Written by the worker: jobs up to this number must not start, the job that INTERRUPT_SIGNAL is meant for, and whether
# any job has been abandoned.
REVOKED, INTERRUPTED, ANY_ABANDONED = 3, 4, 5
# Then come two tables with a row for each job, which jobs whose numbers are a multiple of this apart share.
_ROWS = 4_096
_FIELD = struct.Struct("=q")
SIZE = _FIELD.size * (6 + 2 * _ROWS)

# Programs have hardly any use for this signal, and ignore it by default.
INTERRUPT_SIGNAL = signal.SIGURG
# The seconds between two updates of TURNED, while the child has jobs.
TURN = 0.03
# A loop that has not turned for this many seconds is being held up.
LATE = 0.1


def threads_of(number: int) -> int:
    """Return the field in which the child counts the job's unfinished calls in threads."""
    return 6 + number % _ROWS


def abandoned(number: int) -> int:
    """Return the field that holds the job's number once the worker has stored it as stopped, without its report."""
    return 6 + _ROWS + number % _ROWS


def read(descriptor: int, field: int) -> int:
    value: int = _FIELD.unpack(os.pread(descriptor, _FIELD.size, field * _FIELD.size))[0]
    return value


def write(descriptor: int, field: int, value: int) -> None:
    os.pwrite(descriptor, _FIELD.pack(value), field * _FIELD.size)
