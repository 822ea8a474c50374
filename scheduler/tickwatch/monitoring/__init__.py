"""All that health, the console and the API may read."""
