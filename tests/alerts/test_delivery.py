import base64
import hmac
import json
import logging
from datetime import UTC, datetime, timedelta

import pytest
from standardwebhooks import Webhook

from tests.support.ports import HOST, free_port
from tests.support.receiver import Receiver
from tests.support.servers import Alertmanager
from tests.support.waiting import wait_until
from tickwatch.errors import ConfigurationError
from tickwatch.testing import Clock
from tickwatch_health.alerts import Alert, Alerts, targets


@pytest.mark.parametrize("secret", ["open sesame", "whsec_" + base64.b64encode(b"open sesame").decode()])
def test_a_webhook_is_signed_and_its_text_stays_text(fleet, receiver, secret):
    fleet.error = "<!channel> redis://:hunter2@cache"
    alerts = fleet.watcher(f" {receiver.url}/hook\n", secret)
    fleet.run()
    alerts.run_once()

    [request] = receiver.requests
    headers, sent = request.headers, request.json()
    signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + request.body
    expected = base64.b64encode(hmac.digest(b"open sesame", signed, "sha256")).decode()
    assert headers["webhook-signature"].split()[-1] == f"v1,{expected}"
    assert (sent["status"], sent["kind"], sent["task"], sent["severity"]) == ("firing", "failure", "backup", "critical")
    assert sent["text"].endswith("&lt;!channel&gt; redis://:***@cache")


def test_delivery_is_retried_in_order_by_the_next_process_and_only_to_the_target_that_failed(fleet, receiver):
    alerts = fleet.watcher(receiver.url)
    alerts.add_target(fleet.told.append)
    receiver.status = 503
    for broken in (True, False):
        fleet.run(broken)
        alerts.run_once()
    assert (len(fleet.news()), receiver.refused) == (2, 1)

    receiver.status = 200
    fleet.clock.advance("1h")
    restarted = fleet.watcher(receiver.url)
    restarted.add_target(fleet.told.append)
    restarted.run_once()
    assert [request.json()["status"] for request in receiver.requests] == ["firing", "resolved"]
    assert fleet.news() == []


def test_a_delivery_whose_process_died_is_made_by_another(fleet):
    def target(alert):
        if dying:
            raise KeyboardInterrupt
        fleet.told.append(alert)

    dying, first, second = True, fleet.watcher(target), fleet.watcher(target)
    fleet.run()
    with pytest.raises(KeyboardInterrupt):
        first.run_once()
    dying = False
    second.run_once()
    assert fleet.news() == []
    fleet.clock.advance(45)
    second.run_once()
    assert fleet.news() == [("firing", "failure", "backup")]


def test_an_alert_that_a_target_always_refuses_blocks_no_other(fleet):
    async def picky(alert):
        if alert.task == "backup":
            raise ValueError
        fleet.told.append(alert)

    alerts = fleet.watcher(picky)
    fleet.app.tasks.add("other", handler="backup")
    for task in ("backup", "other", "other"):
        fleet.run(task=task)
        alerts.run_once()
    assert fleet.news() == [("firing", "failure", "other")]


def test_a_target_that_hangs_holds_up_neither_other_targets_nor_stopping(fleet, hurried):
    with Receiver(status=None) as hung:
        alerts = fleet.watcher(hung.url)
        alerts.add_target(fleet.told.append)
        with alerts:
            fleet.run()
            wait_until(lambda: hung.refused and fleet.told)
            fleet.run(broken=False)
            wait_until(lambda: ("resolved", "failure") in [(alert.status, alert.kind) for alert in fleet.told])
        assert hung.refused == 1


def test_alertmanager_is_told_reminded_after_it_has_forgotten_and_told_of_the_end(fleet_on, sqlite_url):
    fleet = fleet_on(sqlite_url, Clock(datetime.now(UTC) - timedelta(minutes=10)))
    with Alertmanager() as manager:
        alerts = fleet.watcher(f"alertmanager://{HOST}:{manager.port}")
        fleet.run()
        alerts.run_once()
        [alert] = manager.alerts()
        assert alert["labels"] == {
            "alertname": "TickwatchAlertFailure",
            "app": "default",
            "task": "backup",
            "handler": "backup",
            "severity": "critical",
        }
        assert "the disk is full" in alert["annotations"]["description"]

        manager.stop()
        manager.start()
        alerts.run_once()
        assert manager.alerts() == []
        fleet.clock.advance(60)
        alerts.run_once()
        assert len(manager.alerts()) == 1

        fleet.run(broken=False)
        alerts.run_once()
        assert manager.alerts() == []


def test_apprise_carries_the_firing_and_the_resolution(fleet, receiver):
    alerts = fleet.watcher(f"json://{receiver.address}/notify")
    for broken in (True, False):
        fleet.run(broken)
        alerts.run_once()
    assert [(each.json()["title"], each.json()["type"]) for each in receiver.requests] == [
        ("[default] backup failed", "failure"),
        ("[default] Resolved: backup failed", "success"),
    ]


def test_pagerduty_closes_the_incident_that_it_opened(fleet, receiver, monkeypatch):
    from apprise.plugins import pagerduty

    for region in pagerduty.PAGERDUTY_API_LOOKUP:
        monkeypatch.setitem(pagerduty.PAGERDUTY_API_LOOKUP, region, receiver.url)
    assert [error for _, error in fleet.watcher("pagerduty://integration@apikey").test()] == [None]
    opened, closed = (request.json() for request in receiver.requests)
    assert (opened["event_action"], closed["event_action"]) == ("trigger", "resolve")
    assert opened["dedup_key"] == closed["dedup_key"]


@pytest.mark.parametrize("status", [200, 302, 500, "refused"])
def test_secrets_in_target_urls_reach_no_log_error_or_note(fleet, receiver, caplog, status):
    caplog.set_level(logging.DEBUG)
    receiver.status = status
    address = f"{HOST}:{free_port()}" if status == "refused" else receiver.address

    def careless(alert):
        raise OSError("cannot reach https://chat.invalid/hunter2")

    alerts = Alerts(fleet.app)
    for scheme in ("http", "alertmanager", "json"):
        alerts.add_target(f"{scheme}://me:hunter2@{address}/hunter2?key=hunter2", "hunter2")
    alerts.add_target(careless)
    fleet.run()
    alerts.run_once()
    results = alerts.test()

    assert [error is None for _, error in results] == [status == 200] * 3 + [False]
    assert results[0][0] == f"webhook at {address}"
    assert "did not reach the function" in caplog.text
    assert "hunter2" not in f"{caplog.text} {results} {fleet.app.repository.notes.read('')}"


@pytest.mark.parametrize(
    "url", ["", "hunter2", "https://", "https://me:hunter2/x@host", "http://a/hunter2 b", "nosuch://hunter2", 7]
)
def test_a_url_that_cannot_be_used_is_refused_without_being_repeated(app, caplog, url):
    with pytest.raises(ConfigurationError, match="URL") as raised:
        Alerts(app).add_target(url)
    assert "hunter2" not in f"{raised.value} {caplog.text}"


def test_targets_belong_to_the_app_and_each_is_added_once(app, receiver):
    first, second = (lambda alert: None), (lambda alert: None)
    for target in (receiver.url, first, second) * 2:
        Alerts(app).add_target(target)
    assert len(Alerts(app).test()) == 3
    assert [request.json()["status"] for request in receiver.requests] == ["firing", "resolved"]


@pytest.mark.parametrize(
    "secret", ["whsec_c2VjcmV0IQ==", "whsec_c2VjcmV0IQ", "c2VjcmV0IQ==\n", "0f" * 32, "open sesame"]
)
def test_the_standard_library_verifies_each_secret_as_it_was_given(app, receiver, secret):
    Alerts(app).add_target(receiver.url, secret)
    Alerts(app).test()
    statuses = [Webhook(secret).verify(each.body, each.headers)["status"] for each in receiver.requests]
    assert statuses == ["firing", "resolved"]


@pytest.mark.parametrize("secret", ["whsec_", "whsec_a-b_", "hello", "pässword", "!!!"])
def test_a_secret_that_receivers_could_not_use_is_refused(app, receiver, secret):
    with pytest.raises(ConfigurationError, match="base64"):
        Alerts(app).add_target(receiver.url, secret)


def sent_to(url, receiver, summary, monkeypatch):
    """Deliver one alert to a service whose address has been replaced by the receiver's, and return the JSON."""
    import requests

    send = requests.Session.request
    monkeypatch.setattr(
        requests.Session, "request", lambda self, method, url, **rest: send(self, method, receiver.url, **rest)
    )
    alert = Alert(
        app="shop", kind="failure", task="mail", summary=summary, since=datetime.now(UTC), severity="critical"
    )
    targets.from_url(url.replace("ADDRESS", receiver.address), None).deliver(alert)
    [request] = receiver.requests
    return request.json()


DISCORD = f"discord://{'1' * 24}/{'t' * 64}"


@pytest.mark.parametrize(
    ("url", "text_of", "limit"),
    [
        ("http://ADDRESS", lambda sent: sent["text"], 2_000),
        ("alertmanager://ADDRESS", lambda sent: sent[0]["annotations"]["description"], 2_000),
        (DISCORD, lambda sent: sent["content"], 2_000),
        ("pagerduty://integration@apikey", lambda sent: sent["payload"]["summary"], 1_024),
    ],
)
def test_text_is_cut_to_the_limit_of_its_target(receiver, monkeypatch, url, text_of, limit):
    text = text_of(sent_to(url, receiver, "disk full " * 5_000, monkeypatch))
    assert limit - 100 < len(text) <= limit
    assert "disk full" in text


@pytest.mark.parametrize(
    "url", ["http://ADDRESS", "alertmanager://ADDRESS", DISCORD, "slack://T1/B2/c3", "mmost://ADDRESS/token"]
)
def test_mentions_in_an_error_stay_text(receiver, monkeypatch, url):
    mentions = ["@everyone", "@channel", "@here", "<!channel>", "<@U123>", "<@&1234567>", "<!subteam^S1|ops>", "@ann"]
    sent = sent_to(url, receiver, f"{' '.join(mentions)} x@everyone bob@example.com", monkeypatch)
    shown = json.dumps(sent["text"] if url.startswith("http") else sent, ensure_ascii=False)
    assert [mention for mention in mentions if mention in shown] == []
    assert "@everyone" in shown.replace("\u200b", "")
    assert "bob@example.com" in shown
