from contextlib import ExitStack

import pytest

from tests.support.nodes import Node


@pytest.fixture
def start(define):
    """Start a real `tickwatch` process on a module that `define` made."""
    with ExitStack() as stack:

        def start(module, *args, **env):
            return stack.enter_context(Node(module.HERE, "-A", module.__name__, *(args or ["worker"]), env=env))

        yield start
