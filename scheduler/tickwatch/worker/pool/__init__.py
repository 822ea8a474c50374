"""The worker's child processes, and the jobs that they hold."""
