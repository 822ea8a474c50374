"""Where alerts go: a function, a signed webhook, Alertmanager, or any service that Apprise knows."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from datetime import timedelta
from hashlib import sha256
from typing import Any
from urllib.parse import urlsplit

import msgspec

from tickwatch.errors import ConfigurationError, MissingExtraError
from tickwatch.runtime.redaction import redact
from tickwatch_health.alerts.alert import Alert
from tickwatch_health.alerts.sending import DeliveryError, host_of, hushed, request
from tickwatch_health.alerts.signing import signatures, signing_keys
from tickwatch_health.alerts.text import cut, for_chat_webhook, without_mentions
from tickwatch_health.single_flight import settled

_ALERTMANAGER = {"alertmanager": "http", "alertmanager+http": "http", "alertmanager+https": "https"}
# Alertmanager says nothing of an alert that ends within its `group_wait`, which is 30 s by default.
SHORTEST_ALERT = timedelta(seconds=60)
# PagerDuty's limit, which Apprise does not know.
LONGEST_PAGERDUTY_SUMMARY = 1_024


class Target(ABC):
    # Whether it forgets a firing alert that is not sent again.
    needs_reminders = False

    def __init__(self, identity: str, description: str) -> None:
        self.key = sha256(identity.encode()).hexdigest()[:32]
        self.description = description

    def deliver(self, alert: Alert) -> str | None:
        """Return None, or what went wrong in words that are safe to show."""
        try:
            self._send(alert)
        except DeliveryError as error:
            return str(error)
        except (Exception, SystemExit) as error:
            return re.sub(r"://\S+", "://***", redact(f"{type(error).__name__}: {error}"))
        return None

    @abstractmethod
    def _send(self, alert: Alert) -> None: ...


class Function(Target):
    def __init__(self, function: Callable[[Alert], object], others: list[Target]) -> None:
        named = function if hasattr(function, "__qualname__") else type(function)
        description = f"function {named.__qualname__}"
        # A function is known across processes by its name, and functions with the same name by the order of adding.
        namesakes = [each.function for each in others if isinstance(each, Function) and each.description == description]
        super().__init__(f"{description} {[*namesakes, function].index(function)}", description)
        self.function: Callable[[Alert], object] = function

    def _send(self, alert: Alert) -> None:
        settled(self.function(alert))


class Webhook(Target):
    """Signs as the Standard Webhooks specification says."""

    def __init__(self, url: str, secret: str | None) -> None:
        super().__init__(url, f"webhook at {host_of(url, 'webhook')}")
        self._url = url
        self._keys = signing_keys(secret) if secret else []

    def _send(self, alert: Alert) -> None:
        # Slack and Mattermost show `text`.
        text = for_chat_webhook(f"{alert.title}\n{alert.summary}")
        body = msgspec.json.encode({"id": alert.id, "status": alert.status, **msgspec.to_builtins(alert), "text": text})
        message, now = f"msg_{sha256(body).hexdigest()[:32]}", str(int(time.time()))
        headers = {"webhook-id": message, "webhook-timestamp": now}
        if self._keys:
            headers["webhook-signature"] = signatures(self._keys, f"{message}.{now}.".encode() + body)
        request("POST", self._url, body, headers)


class Alertmanager(Target):
    needs_reminders = True

    def __init__(self, url: str) -> None:
        super().__init__(f"alertmanager {url}", f"Alertmanager at {host_of(url, 'Alertmanager')}")
        parts = urlsplit(url)
        path = parts.path.rstrip("/").removesuffix("/api/v2/alerts")
        self._url = parts._replace(path=f"{path}/api/v2/alerts").geturl()

    def _send(self, alert: Alert) -> None:
        labels = {"app": alert.app, "task": alert.task, "handler": alert.handler, "severity": alert.severity}
        labels["alertname"] = f"TickwatchAlert{alert.kind.title()}"
        sent: dict[str, Any] = {
            "labels": {name: value for name, value in labels.items() if value},
            "annotations": {
                "summary": without_mentions(alert.title),
                "description": cut(without_mentions(alert.summary)),
            },
            "startsAt": alert.since,
        }
        if alert.resolved_at:
            sent["endsAt"] = max(alert.resolved_at, alert.since + SHORTEST_ALERT)
        request("POST", self._url, msgspec.json.encode([sent]))


class Apprise(Target):
    def __init__(self, url: str) -> None:
        try:
            import apprise
        except ImportError:
            raise MissingExtraError("An alert target other than a webhook or Alertmanager", "notify") from None
        self._url = url
        # Apprise must send on the calling thread, where the libraries' logging is silenced.
        self._asset = apprise.AppriseAsset(app_id="Tickwatch", app_desc="Tickwatch", async_mode=False)
        super().__init__(url, f"{self._service().service_name} service (Apprise)")

    def _service(self) -> Any:
        import apprise

        with hushed():
            service = apprise.Apprise.instantiate(self._url, asset=self._asset)
        if service is None:
            raise ConfigurationError(
                f"Apprise cannot use the {self._url.partition(':')[0]}:// alert URL. "
                "Check it against Apprise's page for that service."
            )
        return service

    def _send(self, alert: Alert) -> None:
        import apprise

        service = self._service()
        if self._url.startswith("pagerduty:"):
            service.body_maxlen = LONGEST_PAGERDUTY_SUMMARY
        if self._url.startswith("pagerduty:") and not service.dedup:
            # Otherwise the resolution would open a second incident.
            service.dedup, service.action = alert.id, "resolve" if alert.resolved_at else "trigger"
        if "overflow=" not in self._url:
            # By default Apprise passes on text of any length, and the service refuses it on every retry.
            service.overflow_mode = apprise.OverflowMode.TRUNCATE
        title, summary = without_mentions(alert.title), without_mentions(alert.summary)
        tone = "success" if alert.resolved_at else "failure" if alert.severity == "critical" else "warning"
        with hushed():
            sent = apprise.Apprise([service], self._asset).notify(summary, title, tone, body_format="text")
        if not sent:
            raise DeliveryError("The service could not be reached, or refused. `apprise -vv -b test URL` shows why.")


def from_url(url: str, secret: str | None) -> Target:
    """Only a webhook is signed: the other kinds carry their credentials in the URL."""
    match = re.fullmatch(r"([A-Za-z][\w+.-]{0,30})(://.+)", url.strip())
    if match is None:
        raise ConfigurationError(
            "An alert target must be a function or a URL, such as https://host/path, alertmanager://host:9093 "
            "or slack://token."
        )
    scheme, rest = match[1].lower(), match[2]
    if scheme in ("http", "https"):
        return Webhook(scheme + rest, secret)
    return Alertmanager(_ALERTMANAGER[scheme] + rest) if scheme in _ALERTMANAGER else Apprise(scheme + rest)
