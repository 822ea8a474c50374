"""Build a provider from the standard variables, for a program that has set none."""

from importlib.metadata import entry_points

from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter

from tickwatch.errors import ConfigurationError, MissingExtraError
from tickwatch_health.tracing.identity import SystemIds
from tickwatch_health.tracing.providers import setting

# Outcomes are stored in batches of thousands, which would overflow the SDK's 2,048.
QUEUE_SIZE = 16_384

_OTLP = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}


def build_provider(exporter_names: list[str]) -> TracerProvider:
    exporters = [exporter_class(name)() for name in exporter_names]
    resource = Resource.create()
    if str(resource.attributes[SERVICE_NAME]).startswith("unknown_service"):
        resource = resource.merge(Resource({SERVICE_NAME: "tickwatch"}))
    # The SDK's own exit handler waits up to 30 s for a dead collector.
    provider = TracerProvider(resource=resource, id_generator=SystemIds(), shutdown_on_exit=False)
    queue_size = None if setting("BSP_MAX_QUEUE_SIZE") else QUEUE_SIZE
    for exporter in exporters:
        provider.add_span_processor(BatchSpanProcessor(exporter, max_queue_size=queue_size))
    return provider


def exporter_class(name: str) -> type[SpanExporter]:
    if name == "otlp":
        protocol = setting("EXPORTER_OTLP_TRACES_PROTOCOL", "EXPORTER_OTLP_PROTOCOL").lower() or "http/protobuf"
        if protocol not in _OTLP:
            raise ConfigurationError(f"OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf or grpc, not {protocol!r}.")
        name = _OTLP[protocol]
    for entry in entry_points(group="opentelemetry_traces_exporter", name=name):
        exporter: type[SpanExporter] = entry.load()
        return exporter
    if name == "otlp_proto_http":
        raise MissingExtraError("Sending traces over OTLP", "otlp")
    if name == "otlp_proto_grpc":
        raise ConfigurationError(
            "Install opentelemetry-exporter-otlp-proto-grpc, or set OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf."
        )
    raise ConfigurationError(f"OTEL_TRACES_EXPORTER names {name!r}, and no installed package has that exporter.")
