"""The web console: pages rendered on the server, with one style sheet and one script."""

from tickwatch_dashboards.console.rendering import sign_in_page, static_routes
from tickwatch_dashboards.console.routes import console_routes

__all__ = ["console_routes", "sign_in_page", "static_routes"]
