"""The open routes. None uses the web server's thread pool, which requests to a hung database may have filled."""

import asyncio

from prometheus_client.exposition import gzip_accepted
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from tickwatch import Scheduler
from tickwatch_health import instrument
from tickwatch_health.monitor import Monitor
from tickwatch_health.single_flight import SingleFlight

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
        call = ping.start(READY_FOR)
        if not call.done() and (left := call.time_left(monitor.thresholds.timeout)):
            await asyncio.gather(asyncio.wait_for(asyncio.wrap_future(call), left), return_exceptions=True)
        if call.done() and call.exception() is None:
            return _answer({"status": "ready"}, True)
        return _answer({"status": "unavailable", "reason": "The database does not answer."}, False)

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


def _answer(body: object, well: bool) -> Response:
    return JSONResponse(body, 200 if well else 503, _HEADERS)
