"""Retry or cancel many jobs. The confirmation's form carries their ids, so no other job can be changed."""

import time
import zlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Annotated, cast

import msgspec
from starlette.responses import Response

from tickwatch.errors import InvalidArgumentError, StorageError
from tickwatch.jobs.bulk import VERBS, Changeable, Changed, Selection
from tickwatch_dashboards.console.rendering import render
from tickwatch_dashboards.console.visit import Visit

# As many ids as always fit the limit on a request's body.
MOST = 100_000
# One request changes jobs for about this many seconds and then says how to go on, so that no proxy gives up on it.
BULK_SECONDS = 2.0

_Gaps = Annotated[list[int], msgspec.Meta(max_length=MOST)]


def confirm_all(visit: Visit) -> Response:
    state, task = _state(visit), visit.text("task")
    selection = visit.app.jobs.select(state, task, limit=MOST)
    query = {"state": state, "task": task, "at": selection.at.isoformat(), "confirmed": len(selection.ids)}
    return visit.page("bulk", verb=VERBS[state], selection=selection, query=query, ids=_pack(selection.ids))


def change_all(visit: Visit) -> Response:
    """Change the confirmed jobs for as long as one request may take. Sending it again changes nothing more."""
    state, at = _state(visit), visit.moment("at")
    if at is None or "ids" not in visit.form:
        raise InvalidArgumentError("This change was not confirmed. Start it from the list of jobs.", "ids")
    ids, step, outage = _unpack(visit.form["ids"]), Changed(0, 0), False
    query: dict[str, object] = {"state": state, "task": visit.text("task"), "confirmed": visit.number("confirmed")}
    before, deadline = visit.number("changed") or 0, time.monotonic() + BULK_SECONDS
    try:
        for step in visit.app.jobs.change_in_steps(VERBS[state], Selection(state=state, at=at, ids=ids)):  # noqa: B007
            if time.monotonic() >= deadline:
                break
    except StorageError:
        outage = True
    query["changed"] = before + step.changed
    if step.seen == len(ids):
        return visit.redirect("/jobs/changed", **query)
    # This page reads nothing, so that it can be shown while the database is down.
    rest = {"query": query | {"at": at.isoformat()}, "ids": _pack(ids[step.seen :]), "outage": outage}
    return render(visit.request, "bulk_done", 503 if outage else 200, verb=VERBS[state], **rest)


def changed_page(visit: Visit) -> Response:
    state, counts = _state(visit), {name: visit.number(name) or 0 for name in ("confirmed", "changed")}
    query = {"state": state, "task": visit.text("task"), **counts}
    more = bool(visit.app.jobs.list(state, visit.text("task"), limit=1)) and state != "running"
    return visit.page("bulk_done", verb=VERBS[state], query=query, ids=None, outage=False, more=more)


def _state(visit: Visit) -> Changeable:
    if (state := visit.choice("state", VERBS)) is None:
        raise InvalidArgumentError(f"Say which jobs to change. Choose a state from {', '.join(VERBS)}.", "state")
    return cast(Changeable, state)


def _pack(ids: Sequence[int]) -> str:
    """Write sorted ids as the gaps between them, which compress well."""
    gaps = [later - earlier for earlier, later in pairwise([0, *ids])]
    return urlsafe_b64encode(zlib.compress(msgspec.msgpack.encode(gaps))).decode()


def _unpack(text: str) -> list[int]:
    try:
        # No integer takes more than nine bytes.
        data = zlib.decompressobj().decompress(urlsafe_b64decode(text), 10 * MOST)
        return sorted(set(accumulate(msgspec.msgpack.decode(data, type=_Gaps))))
    except (ValueError, zlib.error, msgspec.DecodeError):
        raise InvalidArgumentError("The list of jobs is damaged. Start again from the list of jobs.", "ids") from None
