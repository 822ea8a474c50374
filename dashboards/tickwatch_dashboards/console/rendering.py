"""Turn templates into responses, with links that respect the prefix and headers that keep text from running."""

import secrets
import zlib
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlencode

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import BaseRoute, Mount
from starlette.staticfiles import StaticFiles

from tickwatch_dashboards.console import wording
from tickwatch_dashboards.console.terminal import terminal

if TYPE_CHECKING:
    from jinja2 import Environment

_FOLDER = Path(__file__).parent
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    # With no-referrer, browsers would send our own forms with `Origin: null`.
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    environment = Environment(
        loader=FileSystemLoader(_FOLDER / "templates"),
        autoescape=True,
        auto_reload=False,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(wording.FILTERS, terminal=terminal)
    environment.globals["nonce"] = partial(secrets.token_hex, 8)
    # In the address of each file, so that an upgrade is not hidden by a browser's cache.
    environment.globals["assets"] = zlib.crc32(b"".join(map(Path.read_bytes, sorted((_FOLDER / "static").iterdir()))))
    return environment


def link(request: Request, path: str, /, **query: object) -> str:
    """Return the address of a console path. It names no host, so it is right behind any proxy."""
    given = urlencode({name: value for name, value in query.items() if value not in (None, "")})
    return quote(request.scope.get("root_path", "").rstrip("/")) + path + (f"?{given}" if given else "")


def render(request: Request, template: str, status_code: int = 200, /, **context: Any) -> Response:
    page = _environment().get_template(f"{template}.html").render(context, link=partial(link, request))
    return HTMLResponse(page, status_code, _HEADERS)


def sign_in_page(request: Request, error: str | None, wanted: str) -> Response:
    return render(request, "sign_in", 401 if error else 200, error=error, wanted=wanted)


def static_routes() -> list[BaseRoute]:
    return [Mount("/static", StaticFiles(directory=_FOLDER / "static"))]
