"""An app's Prometheus metrics."""

from collections.abc import Iterable
from functools import partial
from itertools import chain

from prometheus_client import CollectorRegistry, GCCollector, Metric, PlatformCollector, ProcessCollector
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from tickwatch import Scheduler
from tickwatch_health.metrics.counters import Counters
from tickwatch_health.metrics.families import Family
from tickwatch_health.metrics.fleet import FleetGauges
from tickwatch_health.metrics.text import TextWriter
from tickwatch_health.single_flight import Call, SingleFlight

_OPENMETRICS = "application/openmetrics-text"


class Metrics(Collector):
    """The collector of all `tickwatch_*` metrics. `registry` holds it, with the metrics of the process."""

    def __init__(self, app: Scheduler) -> None:
        self._counters = Counters(app)
        self._fleet = FleetGauges(app)
        self._writer = TextWriter()
        self._process = CollectorRegistry()
        for kind in (ProcessCollector, PlatformCollector, GCCollector):
            kind(registry=self._process)
        self.registry = CollectorRegistry()
        self.registry.register(self)
        self.registry.register(self._process)
        self._scrapes = {rich: SingleFlight("metrics", partial(self._render, rich)) for rich in (False, True)}

    def collect(self) -> Iterable[Metric]:
        return [family.as_metric() for family in self._families()]

    def describe(self) -> Iterable[Metric]:
        """Keep a registry from reading the database merely to learn the names."""
        return []

    def render(self, accept: str = "") -> tuple[bytes, str]:
        """Return the body and content type that answer a scrape with this Accept header."""
        return self.scrape(accept).result()

    def scrape(self, accept: str) -> Call[tuple[bytes, str]]:
        """Like `render`, without waiting. Scrapes that overlap share the work."""
        return self._scrapes[_OPENMETRICS in accept].start()

    def _families(self) -> Iterable[Family]:
        return chain(self._counters.collect(), self._fleet.collect())

    def _render(self, openmetrics: bool) -> tuple[bytes, str]:
        encode, content_type = choose_encoder(_OPENMETRICS if openmetrics else "")
        return self._writer.write(self._families(), openmetrics) + encode(self._process), content_type
