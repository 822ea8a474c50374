"""What every part runs on: the event bus, logging, background loops and the checks of callers' values."""
