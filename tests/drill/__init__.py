"""Inject faults into real nodes, and time how long health and the alerts take to name each."""
