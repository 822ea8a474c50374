"""The worker. A job passes from `claimer` to a `crew` of child processes, and its outcome to `recorder`."""
