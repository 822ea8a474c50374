"""The open routes. None uses the web server's thread pool, which requests to a hung database may have filled."""

import asyncio
from typing import Any

from prometheus_client.exposition import gzip_accepted
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from tickwatch import Scheduler
from tickwatch_health import instrument
from tickwatch_health.causes import describe_failure
from tickwatch_health.monitor import Monitor
from tickwatch_health.single_flight import Call, SingleFlight

# However often it is probed, readiness asks the database only a few times a second.
READY_FOR = 0.25

_HEADERS = {"Cache-Control": "no-store"}


def health_routes(app: Scheduler) -> list[Route]:
    """Return /health/scheduler, /health/live, /health/ready and /metrics. They need no token and no lifespan."""
    monitor, measured = app.observers.get(Monitor), instrument(app)
    ping = SingleFlight("ready", app.queries.now)

    async def scheduler(request: Request) -> Response:
        report = (await asyncio.wrap_future(monitor.assess())).report
        return _answer(report, report["status"] != "critical")

    async def live(request: Request) -> Response:
        stalled = sorted({loop for worker in app.workers for loop in worker.stalled_loops()})
        return _answer({"status": "stalled" if stalled else "live", "stalled": stalled}, not stalled)

    async def ready(request: Request) -> Response:
        limits, writes = monitor.thresholds, monitor.writes
        reading, writing = ping.start(READY_FOR), writes.start()
        await _wait(reading, reading.time_left(limits.timeout))
        if reading.done() and reading.exception() is None:
            await _wait(writing, writes.patience(writing, limits.timeout))
            reason = writes.problem(limits)
        else:
            error = reading.exception() if reading.done() else None
            reason = describe_failure(app.storage, error, "The database does not answer.")
        return _answer({"status": "unavailable", "reason": reason} if reason else {"status": "ready"}, not reason)

    async def metrics(request: Request) -> Response:
        accept, encodings = (",".join(request.headers.getlist(name)) for name in ("accept", "accept-encoding"))
        gzipped = gzip_accepted(encodings)
        body, content_type = await asyncio.wrap_future(measured.scrape(accept, gzipped))
        headers = _HEADERS | {"Content-Type": content_type, "Vary": "Accept, Accept-Encoding"}
        return Response(body, headers=headers | ({"Content-Encoding": "gzip"} if gzipped else {}))

    return [
        Route("/health/scheduler", scheduler, name="health"),
        Route("/health/live", live, name="health_live"),
        Route("/health/ready", ready, name="health_ready"),
        Route("/metrics", metrics, name="metrics"),
    ]


async def _wait(call: Call[Any], seconds: float) -> None:
    if seconds and not call.done():
        await asyncio.gather(asyncio.wait_for(asyncio.wrap_future(call), seconds), return_exceptions=True)


def _answer(body: object, well: bool) -> Response:
    return JSONResponse(body, 200 if well else 503, _HEADERS)
