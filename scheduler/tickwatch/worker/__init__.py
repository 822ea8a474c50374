"""The worker. A job passes from `claimer` to a `slots` of child processes, and its outcome to `recorder`."""
