"""One attempt at a job: the call of its handler, what the handler can see, and how the call ended."""
