"""The ways to use Tickwatch from outside Python: the command line, the REST API and the assembled web app."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from starlette.applications import Starlette

    from tickwatch import Scheduler

__all__ = ["create_app"]


def create_app(app: "Scheduler", token: str | None = None) -> "Starlette":
    """Return the probes, metrics, REST API and console as one app that can be mounted under any prefix.

    The token defaults to `TICKWATCH_TOKEN`. With neither, only the probes and metrics answer. No worker is started.
    """
    # Imported late, so that the command line starts fast.
    from tickwatch_service.web import assemble

    return assemble(app, token)
