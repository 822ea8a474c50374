"""Run a fleet under random faults, then check from the jobs' own journal that every promise held."""
