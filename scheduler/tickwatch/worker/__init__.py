"""The worker. A job passes from `claiming` to the `pool` of child processes, and its outcome to `recorder`."""
