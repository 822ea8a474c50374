"""The record of which crontab line has which task, which every node reads from the database."""

import hashlib
import os
import re
import secrets

import msgspec
from msgspec import Struct, field

from tickwatch_service.crontab.entries import Entry
from tickwatch_service.crontab.names import default_name
from tickwatch_service.crontab.programs import program_of
from tickwatch_service.crontab.shell import read_script


class Line(Struct, frozen=True, array_like=True):
    """How a line is recognised. Whatever may hold a secret is a keyed hash, which nothing ever shows."""

    command: str  # With its input and user.
    outline: str  # The program with its operands and paths, but not its options, wrappers and redirections.
    variables: str
    comment: str
    schedule: str
    file: str


class Record(Struct, frozen=True, array_like=True):
    line: Line
    present: bool = True  # Whether the line was there when its file was last read.
    former: tuple[str, ...] = ()  # The commands that it had before it was edited.


class Ledger(Struct):
    """A name stays here after its line has gone, so that no other line gets it and the line can come back."""

    key: str = field(default_factory=lambda: secrets.token_hex(16))
    records: dict[str, Record] = {}
    # Changes to tasks that are decided but not known to be made. Whoever reads the ledger next makes them.
    to_rename: dict[str, str] = {}
    to_disable: list[str] = []
    to_retire: list[str] = []

    @property
    def unfinished(self) -> bool:
        return bool(self.to_rename or self.to_disable or self.to_retire)

    def line_of(self, entry: Entry) -> Line:
        return Line(
            command=self._hash(read_script(entry.command).code, entry.stdin, entry.user),
            outline=self._hash(default_name(entry), _operands(entry.command), entry.stdin, entry.user),
            variables=self._hash(sorted(entry.environment.items())),
            comment=self._hash(entry.comment, sorted(entry.options.items())),
            schedule=entry.schedule,
            file=os.path.abspath(entry.file),
        )

    def _hash(self, *values: object) -> str:
        return hashlib.blake2b(msgspec.json.encode(values), key=self.key.encode(), digest_size=8).hexdigest()


def _operands(command: str) -> list[str]:
    """Return the words that say what a command acts on, and the folders that it changes to."""
    words = program_of(command).words
    operands = [
        re.sub(r"(?<=://)\S*@|\?.*", "", word)
        for before, word in zip(["", *words], words, strict=False)
        if "/" in word or not (word.startswith("-") or re.fullmatch(r"--?[\w-]+", before))
    ]
    return operands + [word for each in read_script(command).commands if each[0] == "cd" for word in each]
