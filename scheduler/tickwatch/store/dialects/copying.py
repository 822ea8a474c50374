"""Store many copies of a job with PostgreSQL's COPY, which takes a fifth less time than INSERT."""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from tickwatch.store.chunks import in_chunks

# The server starts on one piece of about this many bytes while the next is being made.
_PIECE = 200_000

# JSON cannot hold this character.
_BETWEEN = "\x1e"
_NULL = r"\N"
_ESCAPES = (("\\", r"\\"), ("\n", r"\n"), ("\r", r"\r"), ("\t", r"\t"))


def add_copies(
    driver: Any, jobs: Any, model: int, args: Sequence[str], meanwhile: Callable[[list[int]], object]
) -> list[int]:
    """For each of `args`, add a job like the one that this transaction has just stored. Returns its id and theirs.

    `meanwhile` gets the likely ids, while the server works through the last of the jobs.
    """
    likely = list(range(model, model + len(args) + 1))
    names = [f'"{column.name}"' for column in jobs.c if column.name not in ("id", "args")]
    with driver.cursor() as cursor:
        # Reading the stored job through COPY gives the shared fields already in COPY's format.
        with cursor.copy(f"COPY (SELECT {', '.join(names)} FROM {jobs.name} WHERE id = {model:d}) TO STDOUT") as copy:
            fields = b"".join(copy).decode().removesuffix("\n").split("\t")
        shared = {name: field for name, field in zip(names, fields, strict=True) if field != _NULL}
        start = "\t".join(shared.values()) + "\t"
        with cursor.copy(f"COPY {jobs.name} ({', '.join(shared)}, args) FROM STDIN") as copy:
            for chunk in in_chunks(args, len, 1 + _PIECE // len(start)):
                lines = _BETWEEN.join(chunk)
                for character, escape in _ESCAPES:
                    lines = lines.replace(character, escape)
                copy.write(start + lines.replace(_BETWEEN, "\n" + start) + "\n")
            meanwhile(likely)
        if cursor.execute("SELECT currval(pg_get_serial_sequence(%s, 'id'))", [jobs.name]).fetchone()[0] == likely[-1]:
            return likely
        # Another writer took some ids in between.
        own = f"id >= {model:d} AND xmin = (SELECT xmin FROM {jobs.name} WHERE id = {model:d})"
        [found] = cursor.execute(f"SELECT json_agg(id)::text FROM {jobs.name} WHERE {own}").fetchone()
        return sorted(msgspec.json.decode(found))
