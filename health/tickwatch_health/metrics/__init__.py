"""An app's Prometheus metrics."""

import gzip
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain

from prometheus_client import CollectorRegistry, GCCollector, Metric, PlatformCollector, ProcessCollector
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from tickwatch import Scheduler
from tickwatch_health.metrics.counters import Counters
from tickwatch_health.metrics.fleet import FleetGauges
from tickwatch_health.single_flight import Call, SingleFlight

# The fastest level. The text is so repetitive that higher ones take far longer to save little more.
GZIP_LEVEL = 1

Encoder = Callable[[Collector], bytes]
# The body and its content type.
Scrape = tuple[bytes, str]


class Metrics(Collector):
    """The collector of all `tickwatch_*` metrics. `registry` holds it, with the metrics of the process."""

    def __init__(self, app: Scheduler) -> None:
        self._counters = Counters(app)
        self._fleet = FleetGauges(app)
        self.registry = CollectorRegistry()
        self.registry.register(self)
        for kind in (ProcessCollector, PlatformCollector, GCCollector):
            kind(registry=self.registry)
        self._scrapes: dict[tuple[str, bool], SingleFlight[Scrape]] = {}

    def collect(self) -> Iterable[Metric]:
        return chain(self._counters.collect(), self._fleet.collect())

    def describe(self) -> Iterable[Metric]:
        """Keep a registry from reading the database merely to learn the names."""
        return []

    def render(self, accept: str = "") -> Scrape:
        """Return the body and content type that answer a scrape with this Accept header."""
        return self.scrape(accept).result()

    def scrape(self, accept: str, gzipped: bool = False) -> Call[Scrape]:
        """Like `render`, without waiting. Scrapes that overlap and want the same format share the work."""
        encode, content_type = _negotiate(accept)
        unshared = SingleFlight("metrics", partial(self._render, encode, content_type, gzipped))
        return self._scrapes.setdefault((content_type, gzipped), unshared).start()

    def _render(self, encode: Encoder, content_type: str, gzipped: bool) -> Scrape:
        body = encode(self.registry)
        return gzip.compress(body, GZIP_LEVEL) if gzipped else body, content_type


def _negotiate(accept: str) -> tuple[Encoder, str]:
    encode, content_type = choose_encoder(accept)
    # The library echoes any later OpenMetrics version that is asked for, though it writes 1.0.0. Naming the true
    # version also keeps clients from making up formats, each of which would get a thread.
    if content_type.startswith("application/openmetrics-text") and "version=1.0.0;" not in content_type:
        return choose_encoder("application/openmetrics-text")
    return encode, content_type
