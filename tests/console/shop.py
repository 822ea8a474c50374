"""A small app for the console to show, and ways to read its pages."""

import html
import re

from tickwatch import Scheduler
from tickwatch.jobs.log_text import pieces_since
from tickwatch.testing import run_jobs
from tickwatch.worker.claiming.planner import request_for

TOKEN = "console-token"
HOSTILE = "../a/<img src=x onerror=alert(1)>\"'&?#%2F{{7*7}}</script>"


def report():
    """Count the day's orders."""
    return {"orders": 41}


def echo(text: str = ""):
    return text


def fail(text: str = "card declined"):
    raise RuntimeError(text)


def make_app(url, clock):
    app = Scheduler(url)
    app.configure(clock=clock)
    app.task(cron="*/5 * * * *", group="reports")(report)
    app.task(echo)
    app.task(max_attempts=1, queue="payments")(fail)
    app.tasks.sync()
    return app


def live(app, minutes):
    for _ in range(minutes):
        app.clock.advance(60)
        run_jobs(app)


def start(app, task):
    """Leave a job of this task running, and return a function that sets what it has printed."""
    job = app.tasks.run_now(task)
    [lane] = [lane for lane in app.repository.claims.outlook().lanes if lane.handler == task]
    [claim] = app.repository.claims.claim("worker", [request_for(lane, app.tasks.get(task).options, 1)])
    return job, lambda log: app.repository.leases.save_logs(
        {(claim.id, claim.token): pieces_since(log.encode(), len(log.encode()), 0)}
    )


def add_hostile(app):
    """Put markup in a task's name, group, description and arguments, and in a job's key, metadata and error."""
    app.tasks.add(HOSTILE, "fail", {"text": HOSTILE}, HOSTILE, cron="* * * * *", group=HOSTILE, queue=HOSTILE)
    job = app.enqueue(HOSTILE, key=HOSTILE, metadata={HOSTILE: HOSTILE})
    live(app, 1)
    app.enqueue(HOSTILE, delay=3600)
    return job


def words(response, status=200):
    """Return the text of a page."""
    assert response.status_code == status, response.text
    assert response.headers["content-type"].startswith("text/html")
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", response.text)).split())


def find(pattern, response):
    return [html.unescape(found) for found in re.findall(pattern, response.text, re.DOTALL)]


def press(client, page, button, **typed):
    """Send the form that has this button, with its hidden fields."""
    [form] = [
        form
        for form in re.findall(r'<form[^>]* method="post".*?</form>', page.text, re.DOTALL)
        if re.search(f"<button[^>]*>{button}<", form)
    ]
    hidden = re.findall(r'<input type="hidden" name="([^"]*)" value="([^"]*)"', form)
    address = html.unescape(re.search(r'action="([^"]*)"', form)[1])
    return client.post(address, data={name: html.unescape(value) for name, value in hidden} | typed)


def pages(client, address):
    """Yield a page and all that follow it."""
    while address:
        yield (page := client.get(address))
        address = next(iter(find(r'rel="next" href="([^"]*)"', page)), None)
