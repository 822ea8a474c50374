"""Ways to break Tickwatch on purpose, to show that the checker notices."""

from msgspec.structs import replace
from sqlalchemy import select

from tickwatch.store.admission import Admission
from tickwatch.store.family import Family
from tickwatch.store.outcomes import SqlOutcomes
from tickwatch.store.schema import UNPLACED
from tickwatch.store.ticks import SqlTicks


def cursor():
    """Advance a task without comparing its revision."""
    SqlTicks._compare = lambda self, tx, advances: list(advances)


def fencing():
    """Accept an outcome from whoever sends it, by giving it the job's current token."""
    finish = SqlOutcomes.finish

    def unfenced(self, outcomes):
        jobs = self.t.jobs
        rows = jobs.select().where(jobs.c.id.in_([outcome.claim.id for outcome in outcomes]))
        tokens = {row.id: row.token for row in self.db.read(lambda tx: tx(rows).all())}
        return finish(self, [replace(o, claim=replace(o.claim, token=tokens.get(o.claim.id, -1))) for o in outcomes])

    SqlOutcomes.finish = unfenced


def keys():
    """Give every keyed job a place as soon as it is due."""
    Admission._next = lambda self, tx, keys: dict(
        tx(select(self.t.jobs.c.id, self.t.jobs.c.concurrency_key).where(self.t.jobs.c.place == UNPLACED)).all()
    )


def fan_in():
    """Count each child off twice."""
    count_off = Family.count_off
    Family.count_off = lambda self, tx, parents: count_off(self, tx, [*parents, *parents])
