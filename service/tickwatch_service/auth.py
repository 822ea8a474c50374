"""Who may use the API and the console: whoever has the token, or the cookie that signing in with it gives."""

import asyncio
import hashlib
import hmac
import re
import time
from collections.abc import Callable
from functools import partial
from urllib.parse import parse_qsl, quote, unquote, urlencode

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from tickwatch_service.api.wire import Refusal, read_body

COOKIE = "tickwatch_session"
# Remembers the page that was asked for, in case its visitor signs in by the link and not by that page's form.
RETURN_COOKIE = "tickwatch_return"
SESSION_SECONDS = 30 * 86400

NO_TOKEN = "No token is set, so this is closed. Set TICKWATCH_TOKEN, or pass token= to create_app, and restart."
WRONG_TOKEN = "That is not the token. It is the value of TICKWATCH_TOKEN, or the one in the link that serve printed."

# Each wrong token in a row, from any client, is answered this many seconds later than the one before.
DELAY_STEP, LONGEST_DELAY = 0.05, 2.0
# After this many seconds without a wrong token, the delay starts again from its first step.
FORGET_AFTER = 60.0

_CHALLENGE = {"WWW-Authenticate": 'Bearer realm="Tickwatch"'}
_SAFE_METHODS = frozenset({"GET", "HEAD", "OPTIONS"})
# A request may carry several session cookies, when apps are mounted at nested paths of one host.
MOST_SESSIONS = 8
_SESSIONS = re.compile(rf"\b({COOKIE}[0-9_]{{0,6}})=([0-9]{{1,12}})\.([0-9a-f]{{64}})")

# Takes the request, an error to show, and the address to go on to.
SignInPage = Callable[[Request, str | None, str], Response]


def sign_in_link(base_url: str, token: str) -> str:
    return f"{base_url.rstrip('/')}/sign-in?{urlencode({'token': _to_bytes(token)})}"


class Auth:
    """Cookies are signed with the token, not stored. So nodes that share it accept them, and a new token voids them."""

    def __init__(self, token: str | None, page: SignInPage) -> None:
        # A token read from a file or a secret store often ends in a newline.
        token = (token or "").strip()
        self._key = hashlib.sha256(_to_bytes(token)).digest() if token else None
        self._page = page
        self._delay, self._wrong_at = 0.0, 0.0
        # Sentry's SDK sets an attribute on whatever is used as middleware, which a bound method does not allow.
        self.guard = partial(self._guard)

    def routes(self) -> list[Route]:
        return [
            Route("/sign-in", self._sign_in, methods=["GET", "POST"], name="sign_in"),
            Route("/sign-out", self._sign_out, methods=["POST"], name="sign_out"),
        ]

    def _guard(self, app: ASGIApp, /, pages: bool = False) -> ASGIApp:
        """Wrap an app so that it needs the token. With `pages`, a refusal is the sign-in form, not JSON."""

        async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] != "http":
                await send({"type": "websocket.close"})
            elif pages:
                request = Request(scope)
                await (app if await self._admits(request) else self._ask_to_sign_in(request))(scope, receive, send)
            else:
                await self.require(Request(scope))
                await app(scope, receive, send)

        return guarded

    async def require(self, request: Request) -> None:
        if not await self._admits(request):
            missing = "Send the token in the header 'Authorization: Bearer TOKEN'."
            message = NO_TOKEN if self._key is None else missing if _bearer(request) is None else WRONG_TOKEN
            raise Refusal(401, message, "Authorization", _CHALLENGE)

    async def _admits(self, request: Request) -> bool:
        if (token := _bearer(request)) is not None:
            return await self._is_token(token)
        if not await self._signed_in(request):
            return False
        _refuse_cross_site(request)
        return True

    async def _is_token(self, given: bytes) -> bool:
        if self._key is None:
            return False
        # Digests are compared because they have a fixed length, so the time taken does not reveal the token's length.
        if not (right := hmac.compare_digest(hashlib.sha256(given.strip()).digest(), self._key)):
            await self._slow_down()
        return right

    async def _slow_down(self) -> None:
        """Hold back the answer to a wrong guess. The right token never waits, so guessing locks nobody out."""
        now = time.monotonic()
        earlier = self._delay if now - self._wrong_at < FORGET_AFTER else 0.0
        self._delay, self._wrong_at = min(earlier + DELAY_STEP, LONGEST_DELAY), now
        await asyncio.sleep(self._delay)

    def _signature(self, expiry: str) -> str:
        assert self._key is not None
        return hmac.new(self._key, f"session until {expiry}".encode(), "sha256").hexdigest()

    async def _signed_in(self, request: Request) -> bool:
        cookies, ours = _SESSIONS.findall("; ".join(request.headers.getlist("cookie"))), _cookie_name(request, COOKIE)
        own = [(expiry, signature) for name, expiry, signature in cookies if name == ours][:MOST_SESSIONS]
        current = [(expiry, signature) for expiry, signature in own if int(expiry) > time.time()]
        if self._key is None or not current:
            return False
        # A cookie can be made from a guess at the token, so a wrong one is slowed too.
        if not (right := any(hmac.compare_digest(given, self._signature(expiry)) for expiry, given in current)):
            await self._slow_down()
        return right

    def _form(self, request: Request, status: int, error: str | None = None, wanted: str = "") -> Response:
        response = self._page(request, NO_TOKEN if self._key is None else error, wanted)
        response.status_code = status
        response.headers.update({"Cache-Control": "no-store"} | (_CHALLENGE if status == 401 else {}))
        return response

    def _ask_to_sign_in(self, request: Request) -> Response:
        # A page that refreshes itself does not ask for HTML by name, so only a visit counts as asking for a page.
        if request.method != "GET" or "text/html" not in request.headers.get("accept", ""):
            return self._form(request, 401)
        query = request.scope["query_string"].decode("latin-1")
        wanted = f"{quote(request.scope['path'])}?{query}".removesuffix("?")
        response = self._form(request, 401, wanted=wanted)
        _set_cookie(response, request, RETURN_COOKIE, quote(wanted, safe=""), 600)
        return response

    async def _sign_in(self, request: Request) -> Response:
        _refuse_cross_site(request)
        data = await read_body(request) if request.method == "POST" else request.scope["query_string"]
        # Latin-1 maps bytes to characters one to one, so the token's bytes come through whatever they are.
        fields = dict(parse_qsl(data.decode("latin-1"), keep_blank_values=True, encoding="latin-1"))
        given, wanted = fields.get("token"), fields.get("next", "")
        if given is None and request.method != "POST":
            return _go_back(request, wanted) if await self._signed_in(request) else self._form(request, 200)
        if not await self._is_token((given or "").encode("latin-1")):
            return self._form(request, 401, WRONG_TOKEN, wanted)
        response, expiry = _go_back(request, wanted), str(int(time.time()) + SESSION_SECONDS)
        _set_cookie(response, request, COOKIE, f"{expiry}.{self._signature(expiry)}", SESSION_SECONDS)
        return response

    async def _sign_out(self, request: Request) -> Response:
        _refuse_cross_site(request)
        response = _redirect(f"{_prefix(request)}/sign-in")
        _set_cookie(response, request, COOKIE, "", 0)
        return response


def _to_bytes(token: str) -> bytes:
    return token.encode(errors="surrogateescape")


def _bearer(request: Request) -> bytes | None:
    """Return the bearer token. Other schemes are ignored, since a proxy in front may use one for its own sign-in."""
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.encode("latin-1") if scheme.lower() == "bearer" else None


def _refuse_cross_site(request: Request) -> None:
    """Refuse a change that another site requested.

    The cookie's SameSite is not enough: another port or a sibling subdomain counts as the same site.
    """
    if request.method in _SAFE_METHODS:
        return
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        own = site in ("same-origin", "none")
    elif source := headers.get("origin") or headers.get("referer"):
        # Browsers send Sec-Fetch-Site only over HTTPS and to localhost.
        hosts = (headers.get("host"), headers.get("x-forwarded-host", "").partition(",")[0].strip())
        host = source.partition("://")[2].partition("/")[0]
        own = bool(host) and host in hosts
    else:
        # A browser always sends one of those three headers with a POST, so no other site can have caused this one.
        own = True
    if not own:
        raise Refusal(
            403,
            "This request came from another site. If it did not, have your proxy pass on Host or X-Forwarded-Host.",
            "Origin",
        )


def _prefix(request: Request) -> str:
    return quote(request.scope.get("root_path", "").rstrip("/"))


def _go_back(request: Request, wanted: str) -> Response:
    """Redirect to the page that was asked for if it is one of ours, and otherwise to the overview."""
    home, remembered = f"{_prefix(request)}/", request.cookies.get(_cookie_name(request, RETURN_COOKIE), "")
    wanted = wanted or unquote(remembered)
    ours = wanted.startswith(home) and re.fullmatch(r"/(?!/)[!-\[\]-~]*", wanted)
    response = _redirect(wanted if ours else home)
    if remembered:
        _set_cookie(response, request, RETURN_COOKIE, "", 0)
    return response


def _redirect(path: str) -> Response:
    return RedirectResponse(path, 303, {"Cache-Control": "no-store", "Referrer-Policy": "no-referrer"})


def _cookie_name(request: Request, name: str) -> str:
    """Add the port to a name, since a browser shares cookies among all the ports of a host."""
    host = request.headers.get("x-forwarded-host") or request.headers.get("host", "")
    port = re.search(r":([0-9]{1,5})$", host.partition(",")[0].strip())
    return f"{name}_{port[1]}" if port else name


def _set_cookie(response: Response, request: Request, name: str, value: str, seconds: int) -> None:
    secure = request.scope["scheme"] == "https" or request.headers.get("x-forwarded-proto", "").startswith("https")
    # Lax and not Strict, so that a link in an alert opens signed in.
    response.set_cookie(
        _cookie_name(request, name),
        value,
        seconds,
        path=_prefix(request) or "/",
        secure=secure,
        httponly=True,
        samesite="lax",
    )
