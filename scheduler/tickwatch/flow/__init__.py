"""Workflows: saved steps, child jobs, sleeps and messages, inside any task."""

from tickwatch.flow.children import Bound
from tickwatch.flow.errors import ChildFailed, ReceiveTimeout, StepFailed, WorkflowError
from tickwatch.flow.gathering import agather, gather
from tickwatch.flow.steps import astep, step
from tickwatch.flow.waits import areceive, asleep, receive, sleep

__all__ = [
    "Bound",
    "ChildFailed",
    "ReceiveTimeout",
    "StepFailed",
    "WorkflowError",
    "agather",
    "areceive",
    "asleep",
    "astep",
    "gather",
    "receive",
    "sleep",
    "step",
]
