"""The logs of running jobs. A save adds what is new, and the pieces go when the attempt's outcome is stored."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from sqlalchemy import bindparam, delete, insert, select

from tickwatch.jobs.log_text import HEAD_BYTES, TAIL_BYTES, joined
from tickwatch.repository.records import LogPiece
from tickwatch.store.database import Part
from tickwatch.store.dialects.tx import Tx


class LiveLogs(Part):
    def add(self, tx: Tx, logs: Mapping[int, Sequence[LogPiece]]) -> None:
        """The caller has locked the jobs and checked their tokens."""
        table, c, run = self.t.live_logs, self.t.live_logs.c, tx.connection.execute
        own = delete(table).where(c.job_id == bindparam("job"))
        # A save whose answer was lost has left pieces that these replace.
        if repeated := [{"job": job, "first": pieces[0].start} for job, pieces in logs.items() if pieces]:
            run(own.where(c.starts_at >= bindparam("first")), repeated)
            rows = [
                {"job_id": job, "starts_at": piece.start, "ends_at": piece.end, "data": piece.data}
                for job, pieces in logs.items()
                for piece in pieces
            ]
            run(insert(table), rows)
        tails = [{"job": job, "tail": pieces[-1].end - TAIL_BYTES} for job, pieces in logs.items() if pieces]
        if tails := [each for each in tails if each["tail"] > HEAD_BYTES]:
            tail = bindparam("tail", type_=c.starts_at.type)
            run(own.where(c.starts_at >= HEAD_BYTES, c.starts_at < tail, c.ends_at <= tail), tails)

    def read(self, tx: Tx, ids: Sequence[int]) -> dict[int, str]:
        c, pieces = self.t.live_logs.c, defaultdict(list)
        found = select(c.job_id, c.starts_at, c.data).where(self.dialect.among(c.job_id))
        for job_id, start, data in tx(found.order_by(c.job_id, c.starts_at), ids=ids):
            pieces[job_id].append(LogPiece(start, data))
        return {job_id: joined(own) for job_id, own in pieces.items()}

    def discard(self, tx: Tx, ids: Sequence[int]) -> None:
        if ids:
            tx(delete(self.t.live_logs).where(self.dialect.among(self.t.live_logs.c.job_id)), ids=ids)
