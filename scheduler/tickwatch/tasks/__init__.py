"""Tasks: how code defines them, and how they are stored and controlled."""
