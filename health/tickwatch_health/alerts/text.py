"""Prepare an alert's text for chat services. It quotes errors, which may hold anything that a job was given."""

import html
import re

# Discord's limit, the lowest among the services that take Slack's form of webhook.
LONGEST_TEXT = 2_000

_ZERO_WIDTH_SPACE = "\u200b"
# An "@" that begins a word, or that comes before a group's name or an id. An address or a masked password is left.
_NAME = re.compile(r"(?i)(?<!\w)(?<!\*\*\*)@(?=\S)|@(?=(?:everyone|here)|(?:channel|all|room)\b(?!\.\w)|&?\d{6})")
# Slack's <!channel> and <@U123|name>. Apprise makes one of any such text, even without the "<".
_BRACKETED = re.compile(r"[@!](?=[^|\s\u200b]{1,100}(?:>|[ \t]*\|))")


def without_mentions(text: str) -> str:
    """Break each mention with a character that does not show."""
    return _break(_BRACKETED, _break(_NAME, text))


def cut(text: str) -> str:
    return text if len(text) <= LONGEST_TEXT else text[: LONGEST_TEXT - 1] + "…"


def for_chat_webhook(text: str) -> str:
    """Escape as Slack and Mattermost expect, which also disarms the bracketed mentions."""
    return re.sub(r"&\w*…$", "…", cut(html.escape(_break(_NAME, text), quote=False)))


def _break(mention: re.Pattern[str], text: str) -> str:
    return mention.sub(rf"\g<0>{_ZERO_WIDTH_SPACE}", text)
