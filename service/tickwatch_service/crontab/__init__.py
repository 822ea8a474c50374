"""Running an existing crontab."""
