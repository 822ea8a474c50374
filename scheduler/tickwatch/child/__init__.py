"""The code that runs outside the worker's process: the keeper, and the children in which handlers are called."""
