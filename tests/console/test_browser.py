"""The console in Chromium, mounted under a prefix. Every test also fails on a script error or a policy violation."""

import re
import threading
from datetime import UTC, datetime
from urllib.parse import urlencode

import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright
from starlette.applications import Starlette
from starlette.routing import Mount

from tests.console.shop import HOSTILE, TOKEN, add_hostile, live, start
from tests.support.ports import HOST, free_port
from tests.support.private_server import find_program
from tests.support.waiting import wait_until
from tickwatch_dashboards.console import bulk
from tickwatch_service import create_app

PREFIX = "/ops/cron"
OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {HOST}",
]

expect.set_options(timeout=30_000)


# Not for the whole session: Playwright keeps an event loop running in this thread, which `asyncio.run` would refuse.
@pytest.fixture(scope="module")
def browser():
    program = find_program("chromium", "chromium-browser", package="chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=OFFLINE)
        yield browser
        browser.close()


@pytest.fixture
def site(app):
    port, host = free_port(), Starlette(routes=[Mount(PREFIX, create_app(app, TOKEN))])
    server = uvicorn.Server(uvicorn.Config(host, host=HOST, port=port, log_config=None, ws="none"))
    thread = threading.Thread(target=server.run)
    thread.start()
    wait_until(lambda: server.started)
    yield f"http://{HOST}:{port}{PREFIX}"
    server.should_exit = True
    thread.join()


@pytest.fixture
def page(browser, site):
    context = browser.new_context(timezone_id="Asia/Kolkata", locale="en-GB", viewport={"width": 1100, "height": 500})
    context.clock.install(time=datetime(2030, 1, 7, 12, tzinfo=UTC))
    context.request.get(f"{site}/sign-in?token={TOKEN}", max_redirects=0)
    page, problems = context.new_page(), []
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("request", lambda request: request.url.startswith(f"{site}/") or problems.append(request.url))
    yield page
    context.close()
    assert [problem for problem in problems if "status of 401" not in problem] == []


def refresh_until(page, condition):
    """Move the page's clock past its next refresh, as often as it takes."""
    wait_until(lambda: page.clock.fast_forward(10_000) or condition())


def test_signing_in_leads_to_the_page_that_was_asked_for(page, site):
    page.context.clear_cookies()
    page.goto(f"{site}/task?name=report")
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("not the token")
    page.get_by_label("Token").fill(TOKEN)
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_contain_text("report")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()


def test_actions_ask_first_and_bulk_changes_carry_on(app, page, site, monkeypatch):
    page.goto(f"{site}/task?name=report")
    page.get_by_role("button", name="Run now").press("Enter")
    expect(page.get_by_role("status")).to_contain_text("The job is queued.")
    page.once("dialog", lambda dialog: dialog.dismiss())
    page.get_by_role("button", name="Cancel").click()
    page.once("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("h1")).to_contain_text("Cancelled")

    monkeypatch.setattr(bulk, "BULK_SECONDS", 0)
    monkeypatch.setattr("tickwatch.jobs.bulk.BULK_BATCH", 12)
    for _ in range(30):
        app.enqueue("echo")
    page.goto(f"{site}/jobs")
    page.get_by_role("link", name="Cancel all pending").click()
    page.get_by_role("button", name="Cancel 30 pending jobs").click()
    expect(page.locator("h1")).to_have_text("Cancelled 30 jobs")


def test_times_are_local_with_utc_on_hover_and_why_asks_in_local_time(app, page, site):
    live(app, 10)
    page.goto(f"{site}/task?name=report")
    page.get_by_label("Ask about another time").fill("2030-01-07T17:36")
    page.get_by_role("button", name="Explain").click()
    tick = page.locator("#explanation time").nth(1)
    expect(tick).to_have_text("17:35:00")
    expect(tick).to_have_attribute("title", "2030-01-07 12:05:00 UTC")


def test_a_refresh_keeps_input_focus_scroll_and_open_details(app, page, site):
    app.tasks.add("greet", "echo", {"text": "hello"}, every=60)
    live(app, 1)
    page.goto(f"{site}/task?name=greet")
    page.get_by_text("Arguments").click()
    field = page.get_by_label("Ask about another time")
    field.fill("2030-01-07T17:36")
    top = field.bounding_box()["y"]
    assert page.evaluate("scrollY") > 0
    live(app, 1)
    refresh_until(page, lambda: page.locator("#ticks tbody tr").count() == 2)
    expect(field).to_have_value("2030-01-07T17:36")
    expect(field).to_be_focused()
    expect(page.locator("#arguments pre")).to_be_visible()
    expect(page.locator("#ticks time").first).to_have_text("17:32:00")
    assert field.bounding_box()["y"] == top


def test_a_live_log_follows_its_end_but_waits_for_a_reader(app, page, site):
    job, print_ = start(app, "echo")
    print_("line\n" * 100)
    page.goto(f"{site}/jobs/{job.id}")
    log = page.locator("#log")
    print_("line\n" * 200 + "second")
    refresh_until(page, lambda: "second" in log.text_content())
    assert log.evaluate("log => log.scrollHeight - log.scrollTop - log.clientHeight") < 2

    log.select_text()
    log.evaluate("log => log.scrollTop = 50")
    print_("line\n" * 300 + "third")
    refresh_until(page, lambda: "selected" in page.get_by_role("status").inner_text())
    assert page.evaluate("getSelection().toString()").endswith("second")
    page.evaluate("getSelection().empty()")
    refresh_until(page, lambda: "third" in log.text_content())
    assert log.evaluate("log => log.scrollTop") == 50


def test_a_hidden_tab_rests_and_a_signed_out_one_says_so(app, page, site):
    page.goto(f"{site}/jobs")
    # A headless browser never hides a tab.
    page.evaluate("""() => {
        Object.defineProperty(document, "hidden", { value: true, configurable: true });
        const real = fetch;
        window.fetches = 0;
        window.fetch = (...request) => (window.fetches++, real(...request));
    }""")
    page.clock.fast_forward(60_000)
    assert page.evaluate("fetches") == 0
    app.enqueue("echo")
    page.evaluate("delete document.hidden; document.dispatchEvent(new Event('visibilitychange'))")
    expect(page.locator("tbody tr")).to_have_count(1)
    page.context.clear_cookies()
    refresh_until(page, lambda: "signed out" in page.get_by_role("status").inner_text())
    expect(page.locator("tbody tr")).to_have_count(1)


def test_on_a_phone_hostile_and_long_text_stays_text_and_inside_the_screen(app, page, site):
    job = add_hostile(app)
    app.tasks.add("W" * 150, "fail", {"text": "W" * 500}, every=60, group="W" * 150, queue="W" * 150)
    live(app, 1)
    app.maintenance(True)
    page.set_viewport_size({"width": 360, "height": 700})
    tasks = [f"/task?{urlencode({'name': name})}" for name in (HOSTILE, "W" * 150)]
    for path in ("/", "/tasks", *tasks, "/timeline", "/jobs", f"/jobs/{job.id}", "/jobs/all?state=failed"):
        page.goto(site + path)
        assert HOSTILE in page.locator("main").text_content() or "WWW" in path
        assert page.locator("main img, main script").count() == 0
        # Cards clip what sticks out, so the page's own width would not tell.
        too_wide = "nodes => nodes.filter(node => node.scrollWidth > node.clientWidth + 1).map(node => node.id)"
        assert page.locator("html, .card").evaluate_all(too_wide) == [], path


def test_a_shared_question_is_the_same_moment_in_the_readers_zone(app, page, site):
    app.tasks.add("berlin", "echo", cron="*/5 * * * *", timezone="Europe/Berlin")
    live(app, 10)
    page.goto(f"{site}/task?name=berlin&at=2030-01-07T07:05:20&zone=America/New_York")
    field = page.get_by_label("Ask about another time")
    expect(field).to_have_value("2030-01-07T17:35:20")
    expect(page.locator("#explanation")).to_contain_text("The tick at 17:35:00 ran")
    field.fill("2030-01-07T17:40:01")
    page.get_by_role("button", name="Explain").click()
    expect(page.locator("#explanation")).to_contain_text("The tick at 17:40:00 ran")


def test_the_timeline_is_in_the_browsers_zone_and_zooms_into_a_day(app, page, site):
    live(app, 5)
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(f"{site}/timeline?window=7d")
    labels = page.locator(".ruler [data-time]:visible")
    expect(labels.first).to_have_attribute("data-time", re.compile("T18:30:00"))
    assert labels.count() >= 5
    expect(page.locator("rect.good title").first).to_have_text(re.compile(r"started 7 Jan, 17:35:30$"))
    page.get_by_label("Day").fill("2030-01-07")
    page.get_by_role("button", name="Show day").click()
    expect(page.locator("#range time").first).to_have_attribute("title", "2030-01-06 18:30:00 UTC")


def test_a_double_click_on_a_slow_connection_runs_a_task_once(app, page, site):
    page.goto(f"{site}/task?name=report")
    session = page.context.new_cdp_session(page)
    slow = {"offline": False, "latency": 150, "downloadThroughput": -1, "uploadThroughput": -1}
    session.send("Network.emulateNetworkConditions", slow)
    page.get_by_role("button", name="Run now").dblclick(delay=40)
    expect(page.get_by_role("status")).to_contain_text("The job is queued.")
    assert len(app.jobs.list(task="report")) == 1


def test_a_live_log_follows_when_its_first_output_fills_the_box(app, page, site):
    job, print_ = start(app, "echo")
    page.goto(f"{site}/jobs/{job.id}")
    print_("line\n" * 200)
    refresh_until(page, page.locator("#log").count)
    assert page.locator("#log").evaluate("log => log.scrollHeight - log.scrollTop - log.clientHeight") < 2


def test_a_tab_that_refreshes_does_not_change_where_the_sign_in_link_leads(page, site):
    page.goto(f"{site}/jobs")
    page.context.clear_cookies()
    other = page.context.new_page()
    other.goto(f"{site}/task?name=report")
    refresh_until(page, lambda: "signed out" in page.get_by_role("status").inner_text())
    other.goto(f"{site}/sign-in?token={TOKEN}")
    expect(other.locator("h1")).to_contain_text("report")
