"""Jobs: their arguments, how they are accepted, retried and changed."""
