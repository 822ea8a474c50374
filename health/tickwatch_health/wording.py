"""Words that health reasons, alerts and the console share."""

from datetime import UTC, datetime


def counted(count: int, noun: str, plural: str | None = None) -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def utc(moment: datetime) -> str:
    """Write a time in the one form that the console recognises in a sentence, and shows as local time."""
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
