"""Importing this imports the exporters that the `OTEL_*` variables name, and starts none.

A fork server does so once, and its children then need only build their providers.
"""

from contextlib import suppress

from tickwatch_health.tracing.providers import exporter_names, setting

if exporter_names() and setting("SDK_DISABLED").lower() != "true":
    # What is wrong is reported when a provider is built.
    with suppress(Exception):
        import tickwatch_health.tracing.spans  # noqa: F401
        from tickwatch_health.tracing.exporting import exporter_class

        for name in exporter_names():
            exporter_class(name)
