"""A job's journal is what it has done so far: its saved steps, with its children's results, and its messages."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from tickwatch.repository import ScheduleRepository
from tickwatch.repository.records import Claim, SavedStep
from tickwatch.repository.steps import Child, unpack_ids

# How many bytes of journals a worker remembers, and about what an entry takes beyond its text.
REMEMBERED, OVERHEAD = 16 * 2**20, 150


class Entry(Struct, array_like=True, omit_defaults=True, gc=False):
    """A step. If it has children: the result of each, and by position those that have not completed."""

    step: SavedStep
    results: list[str | None] | None = None
    others: dict[int, Child] | None = None


read_journal = msgspec.json.Decoder(list[Entry]).decode
_encode = msgspec.json.Encoder().encode


class _Journal:
    __slots__ = ("entries", "size", "token", "unsettled")

    def __init__(self) -> None:
        # The token of the claim that it was last read for.
        self.token = 0
        self.entries: dict[int, bytes] = {}
        # The steps with a child that has not completed, and so may yet change.
        self.unsettled: dict[int, SavedStep] = {}
        self.size = 0


class Journals:
    """Reads the journals of claimed jobs. It remembers them, so that a job which resumes here reads only what is new.

    Use it from one thread.
    """

    def __init__(self, repository: ScheduleRepository) -> None:
        self._repository = repository
        self._journals: OrderedDict[int, _Journal] = OrderedDict()
        self._size = 0

    def attach(self, claims: list[Claim]) -> list[Claim]:
        """Return the claims with their journals. That takes two reads for them all, and none if no job has steps."""
        if not (resumed := [claim for claim in claims if claim.has_steps]):
            return claims
        journals = {claim.id: self._take(claim.id) for claim in resumed}
        self._update(journals)
        texts = {claim.id: self._keep(claim, journals[claim.id]) for claim in resumed}
        while self._size > REMEMBERED:
            self._take(next(iter(self._journals)))
        return [replace(claim, journal=texts[claim.id]) if claim.has_steps else claim for claim in claims]

    def _update(self, journals: Mapping[int, _Journal]) -> None:
        store = self._repository.steps
        for job_id, steps in store.load({job_id: each.token for job_id, each in journals.items()}).items():
            journal = journals[job_id]
            for step in steps:
                if step.children:
                    journal.unsettled[step.number] = step
                else:
                    journal.entries[step.number] = _encode(Entry(step))
        waits = [
            (each, step, unpack_ids(step.children)) for each in journals.values() for step in each.unsettled.values()
        ]
        children = store.children([child for _, _, ids in waits for child in ids], True) if waits else {}
        for journal, step, ids in waits:
            entry = _with_children(step, ids, children)
            journal.entries[step.number] = _encode(entry)
            if not entry.others:
                del journal.unsettled[step.number]

    def _take(self, job_id: int) -> _Journal:
        journal = self._journals.pop(job_id, None) or _Journal()
        self._size -= journal.size
        return journal

    def _keep(self, claim: Claim, journal: _Journal) -> str:
        text = (b"[%b]" % b",".join(journal.entries.values())).decode()
        journal.token, journal.size = claim.token, len(text) + OVERHEAD * (len(journal.entries) + 3)
        self._journals[claim.id] = journal
        self._size += journal.size
        return text


def _with_children(step: SavedStep, ids: Sequence[int], children: Mapping[int, Child]) -> Entry:
    # A child that is no longer stored counts as cancelled, so that its parent does not wait for ever.
    own = [children.get(each) or Child(each, "cancelled", 0, step.name) for each in ids]
    others = {at: child for at, child in enumerate(own) if child.state != "completed"}
    return Entry(step, [child.result for child in own], others or None)
