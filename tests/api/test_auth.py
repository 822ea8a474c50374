import time
from types import SimpleNamespace

import pytest
from fastapi import FastAPI
from starlette.applications import Starlette
from starlette.routing import Mount
from starlette.testclient import TestClient

from tests.api.serving import BEARER, TOKEN, refusal
from tickwatch_service import auth, create_app
from tickwatch_service.kept_token import kept_token
from tickwatch_service.web import API

HTML = {"Accept": "text/html"}


def sign_in(browser, prefix=""):
    return browser.post(f"{prefix}/sign-in", data={"token": TOKEN})


def test_every_route_but_the_probes_needs_the_token(browser):
    guarded = [(each.method, "/api" + each.path.format(id=1, task="nightly", queue="mail")) for each in API]
    for method, path in [*guarded, ("GET", "/api/openapi.json"), ("GET", "/health/scheduler/details")]:
        response = browser.request(method, path)
        assert refusal(response) == (401, "Authorization"), path
        assert response.headers["www-authenticate"].startswith("Bearer")
    assert browser.get("/").status_code == browser.post("/maintenance/on").status_code == 401
    for path in ("/health/scheduler", "/health/live", "/health/ready", "/metrics", "/sign-in"):
        assert browser.get(path).status_code == 200, path


def test_a_wrong_or_malformed_credential_is_a_401(browser):
    for value in (b"", b"Bearer", b"Bearer ", b"Bearer \xff\xfe", "Bearer é".encode(), TOKEN, f"Bearer {TOKEN}x"):
        assert browser.get("/api/status", headers={"Authorization": value}).status_code == 401, value
    for value in (b"", b"\xff.\xfe", TOKEN.encode(), b"9" * 5000 + b"." + b"a" * 64, b"99999999999." + b"a" * 64):
        assert browser.get("/api/status", headers={"Cookie": b"tickwatch_session=" + value}).status_code == 401
    for data in (b"", b"token=", b"token=%ff", b"token=\xff", b"{}"):
        assert browser.post("/sign-in", content=data).status_code == 401, data
    assert browser.get("/sign-in?token=%ff").status_code == 401
    assert browser.get(f"/api/status?token={TOKEN}").status_code == 401
    assert not browser.cookies


@pytest.mark.parametrize("token", [None, "", " \n"])
def test_with_no_token_nothing_gets_in_and_the_answer_says_how_to_set_one(app, token):
    client = TestClient(create_app(app, token))
    for response in (
        client.get("/api/status", headers={"Authorization": "Bearer "}),
        client.get("/sign-in?token="),
        client.get("/"),
    ):
        assert response.status_code == 401
        assert "Set TICKWATCH_TOKEN" in response.text


def test_the_token_may_come_from_the_environment_and_hold_any_character(app, monkeypatch):
    monkeypatch.setenv("TICKWATCH_TOKEN", "pä ß+&€\n")
    client = TestClient(create_app(app), follow_redirects=False)
    assert client.get("/api/status", headers={"Authorization": "bearer pä ß+&€".encode()}).status_code == 200
    assert client.get(auth.sign_in_link("http://testserver/", "pä ß+&€\n")).status_code == 303
    assert client.post("/sign-in", data={"token": "pä ß+&€"}).status_code == 303


def test_the_link_trades_the_token_for_a_cookie_that_scripts_cannot_read(browser):
    response = browser.get(auth.sign_in_link("http://testserver", TOKEN))
    assert (response.status_code, response.headers["location"]) == (303, "/")
    cookie = response.headers["set-cookie"]
    assert "HttpOnly" in cookie
    assert "SameSite=lax" in cookie
    assert TOKEN not in cookie
    assert "Secure" not in cookie
    assert browser.get("/api/status").status_code == 200
    assert browser.get("/api/status", headers={"Authorization": "Basic b3VyOnByb3h5"}).status_code == 200
    as_token = {"Authorization": f"Bearer {browser.cookies[auth.COOKIE]}"}
    assert browser.get("/api/status", headers=as_token).status_code == 401
    assert browser.post("/sign-out").headers["location"] == "/sign-in"
    assert browser.get("/api/status").status_code == 401


def test_the_cookie_is_secure_behind_https(browser):
    response = browser.get(f"/sign-in?token={TOKEN}", headers={"X-Forwarded-Proto": "https"})
    assert "Secure" in response.headers["set-cookie"]


def test_a_cookie_works_on_every_node_with_the_same_token_until_it_expires(app, browser, monkeypatch):
    sign_in(browser)
    cookie = {"Cookie": f"{auth.COOKIE}={browser.cookies[auth.COOKIE]}"}
    same, other = (TestClient(create_app(app, token), headers=cookie) for token in (TOKEN, "another-token"))
    assert same.get("/api/status").status_code == 200
    assert other.get("/api/status").status_code == 401
    later = time.time() + auth.SESSION_SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert same.get("/api/status").status_code == 401


def test_signing_in_returns_to_the_page_that_was_asked_for(browser):
    assert 'name="token"' in browser.get("/jobs?state=failed", headers=HTML).text
    assert sign_in(browser).headers["location"] == "/jobs?state=failed"
    assert sign_in(browser).headers["location"] == "/"


def test_signing_in_never_leads_to_another_site(browser):
    for target in ("//example.test", "https://example.test", "/%5Cexample.test", "/%09/example.test", "/%0D%0Ax:y"):
        cookie = {"Cookie": f"{auth.RETURN_COOKIE}={target}"}
        assert browser.get(f"/sign-in?token={TOKEN}&next={target}", headers=cookie).headers["location"] == "/"


def test_another_site_cannot_act_with_the_cookie(app, browser):
    sign_in(browser)
    for headers in (
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site", "Origin": "http://testserver"},
        {"Origin": "http://testserver:8000"},
        {"Origin": "null"},
        {"Referer": "http://example.test/testserver"},
    ):
        for path in ("/api/jobs", "/api/tasks/nightly/disable", "/maintenance/on", "/sign-out", "/sign-in"):
            assert refusal(browser.post(path, headers=headers)) == (403, "Origin"), (path, headers)
    assert app.tasks.get("nightly").enabled
    assert not app.status().maintenance
    assert browser.get("/api/status", headers={"Sec-Fetch-Site": "cross-site"}).status_code == 200


def test_our_own_pages_and_holders_of_the_token_can_act(browser):
    sign_in(browser)
    for headers in (
        {"Sec-Fetch-Site": "same-origin", "Origin": "https://public.test"},
        {"Origin": "http://testserver"},
        {"Origin": "http://public.test", "X-Forwarded-Host": "public.test"},
        {"Sec-Fetch-Site": "cross-site", **BEARER},
    ):
        assert browser.post("/api/tasks/nightly/enable", headers=headers).status_code == 200, headers


def in_starlette(web):
    return Starlette(routes=[Mount("/ops", routes=[Mount("/cron", web)])])


def in_fastapi(web, path="/ops/cron", **settings):
    host = FastAPI(**settings)
    host.mount(path, web)
    return host


@pytest.mark.filterwarnings("ignore:The `root_path` parameter is deprecated")
@pytest.mark.parametrize(
    ("mount", "called"),
    [
        (in_starlette, "/ops/cron"),
        (in_fastapi, "/ops/cron"),
        # Behind a proxy that strips /ops.
        (lambda web: in_fastapi(web, "/cron", root_path="/ops"), "/cron"),
    ],
)
def test_addresses_and_the_cookie_keep_to_the_prefix(app, mount, called):
    client = TestClient(mount(create_app(app, TOKEN)), follow_redirects=False, headers=BEARER)
    response = sign_in(client, called)
    assert response.headers["location"] == "/ops/cron/"
    assert "Path=/ops/cron;" in response.headers["set-cookie"]
    assert client.post(f"{called}/api/tasks/nightly/run").headers["location"] == "/ops/cron/api/jobs/1"
    assert client.post(f"{called}/api/jobs", json={"task": "nightly"}).headers["location"] == "/ops/cron/api/jobs/2"
    assert client.get(f"{called}/api/openapi.json").json()["servers"] == [{"url": "/ops/cron"}]
    assert client.get(f"{called}/health/live").status_code == 200
    assert refusal(client.get(f"{called}/api/jobs/9")) == (404, "id")
    app.tasks.add("a/b", "nightly")
    assert client.get(f"{called}/api/tasks/a%2Fb").json()["name"] == "a/b"


def test_each_wrong_guess_waits_longer_and_the_right_token_never_waits(browser, monkeypatch):
    waits = []

    async def sleep(seconds):
        waits.append(round(seconds, 2))

    monkeypatch.setattr(auth, "asyncio", SimpleNamespace(sleep=sleep))
    wrong = {"Authorization": "Bearer guess"}
    browser.post("/api/jobs", headers=wrong)
    browser.post("/sign-in", data={"token": "guess"})
    browser.get("/", headers={"Cookie": f"tickwatch_session=99999999999.{'a' * 64}"})
    assert waits == [0.05, 0.1, 0.15]
    assert {browser.get("/api/status", headers=wrong).status_code for _ in range(40)} == {401}
    assert (len(waits), waits[-1]) == (43, 2.0)
    assert browser.get("/api/status", headers=BEARER).status_code == 200
    assert sign_in(browser).status_code == 303
    assert browser.get("/api/status").status_code == 200
    assert len(waits) == 43


def test_each_sign_in_form_leads_to_its_own_page(browser):
    forms = [browser.get(path, headers=HTML).text for path in ("/jobs?state=failed", "/tasks")]
    assert 'name="next" value="/jobs?state=failed"' in forms[0]
    wrong = browser.post("/sign-in", data={"token": "wrong", "next": "/jobs?state=failed"})
    assert 'name="next" value="/jobs?state=failed"' in wrong.text
    right = browser.post("/sign-in", data={"token": TOKEN, "next": "/jobs?state=failed"})
    assert right.headers["location"] == "/jobs?state=failed"


def test_consoles_on_two_ports_of_a_host_keep_their_own_sessions(app):
    first, second = (
        TestClient(create_app(app, f"token-{port}"), base_url=f"http://shop.test:{port}") for port in (8425, 8426)
    )
    first.post("/sign-in", data={"token": "token-8425"})
    second.cookies = first.cookies
    second.post("/sign-in", data={"token": "token-8426"})
    first.cookies = second.cookies
    assert first.get("/api/status").status_code == second.get("/api/status").status_code == 200


def test_a_generated_token_lasts_while_only_its_owner_can_read_it(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    token = kept_token(8425)
    [file] = (tmp_path / "tickwatch").iterdir()
    assert (kept_token(8425), file.stat().st_mode & 0o777) == (token, 0o600)
    assert kept_token(8426) != token
    file.chmod(0o644)
    assert kept_token(8425) != token
    assert file.stat().st_mode & 0o777 == 0o600
    monkeypatch.setenv("XDG_STATE_HOME", str(file))
    assert kept_token(8425) != kept_token(8425)
    assert "a restart will sign you out" in caplog.text
