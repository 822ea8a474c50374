"""Choose the tracer provider: the program's own, else one built from the `OTEL_*` variables, else none."""

import logging
import os
import sys
import threading
from typing import TYPE_CHECKING

from tickwatch.runtime.redaction import redact

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider

logger = logging.getLogger("tickwatch")


def setting(*names: str) -> str:
    """Return the first of these `OTEL_*` variables that has a value."""
    return next((value for name in names if (value := os.environ.get(f"OTEL_{name}", "").strip())), "")


def exporter_names() -> list[str]:
    """Unlike the SDK, assume no collector on this host when nothing names one."""
    implied = "otlp" if setting("EXPORTER_OTLP_TRACES_ENDPOINT", "EXPORTER_OTLP_ENDPOINT") else ""
    names = [name.strip() for name in (setting("TRACES_EXPORTER").lower() or implied).split(",")]
    return [name for name in names if name not in ("", "none")]


class Providers:
    """The global provider can be set only once, so it is left for the program to set, however late."""

    def __init__(self) -> None:
        self._disabled = setting("SDK_DISABLED").lower() == "true"
        self._named = bool(setting("PYTHON_TRACER_PROVIDER"))
        self._exporters = exporter_names()
        self._own: TracerProvider | None = None
        self._building = threading.Lock()

    def current(self) -> "TracerProvider | None":
        if self._disabled:
            return None
        if self._named or "opentelemetry.trace" in sys.modules:
            from opentelemetry import trace

            provider = trace.get_tracer_provider()
            if not isinstance(provider, trace.ProxyTracerProvider):
                return None if isinstance(provider, trace.NoOpTracerProvider) else provider
        if self._exporters:
            self._build()
        return self._own

    def _build(self) -> None:
        with self._building:
            try:
                if self._exporters:
                    from tickwatch_health.tracing.exporting import build_provider

                    self._own = build_provider(self._exporters)
            except Exception as error:
                # Platforms set these variables for every program, and jobs matter more than their traces.
                logger.error("No traces will be sent. %s", redact(str(error)))
            self._exporters = []
