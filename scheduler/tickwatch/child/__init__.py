"""The code that runs outside the worker's process: the fork server, and the children in which handlers are called."""
