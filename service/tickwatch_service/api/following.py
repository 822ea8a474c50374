"""Turn a job's stored logs, which are rewritten as they grow, into a stream of what is new."""

import asyncio
import re
from collections.abc import AsyncIterator

from tickwatch import Scheduler, StorageError
from tickwatch.worker.output import HEAD_BYTES, TAIL_BYTES
from tickwatch_service.api.endpoints import Backend

POLL = 0.5

_GAP = re.compile(r"\n\[… ([0-9,]+) bytes left out …\]\n")


class Follower:
    """Begins with the attempt that is running, or else the last one, and goes on through retries."""

    def __init__(self, app: Scheduler, job_id: int) -> None:
        self._app, self._job_id = app, job_id
        self.finished = False
        # The place among the job's executions of the attempt being read, and how many of its bytes have been.
        self._attempt: int | None = None
        self._position = 0

    def read(self) -> bytes:
        job, history = self._app.jobs.get(self._job_id), self._app.repository.history
        if self._attempt is None:
            self._attempt = max(0, len(history.attempts(job.id)) - (job.state != "running"))
        live = history.live_log(job.id) if job.state == "running" else None
        ended, self.finished = history.attempts(job.id)[self._attempt :], job.finished
        new = b""
        for execution in ended:
            new += self._unread(execution.log or "")
            self._attempt, self._position = self._attempt + 1, 0
        # If an attempt has just ended, the live log may be either its own or the next one's.
        # One that stops in the middle of a character ends in a replacement mark, which the next read will not have.
        return new if ended else self._unread((live or "").removesuffix("\ufffd"))

    def _unread(self, log: str) -> bytes:
        data, read = log.encode(), self._position
        # The real gap follows the head. A job may have printed text that looks like one.
        gap = _GAP.search(log, len(data[:HEAD_BYTES].decode(errors="ignore")))
        if gap is None or len(data) <= HEAD_BYTES + TAIL_BYTES:
            self._position = max(read, len(data))
            return data[read:]
        head, tail = log[: gap.start()].encode(), log[gap.end() :].encode()
        tail_start = HEAD_BYTES + int(gap[1].replace(",", ""))
        self._position = max(read, tail_start + TAIL_BYTES)
        if read >= tail_start:
            return tail[max(0, len(tail) - (self._position - read)) :]
        return head[read:] + f"\n[… {tail_start - max(read, HEAD_BYTES):,} bytes left out …]\n".encode() + tail


async def follow_log(backend: Backend, job_id: int) -> AsyncIterator[bytes]:
    follower = Follower(backend.app, job_id)
    # Read once before the response begins, while an error can still set its status.
    first = await backend.threads.run(follower.read)

    async def stream() -> AsyncIterator[bytes]:
        yield first
        while not follower.finished:
            await asyncio.sleep(POLL)
            try:
                yield await backend.threads.run(follower.read)
            except StorageError:
                yield "\n[… the database is not answering, so the log is no longer followed …]\n".encode()
                return

    return stream()
