import pytest

from tickwatch import ConfigurationError, InvalidArgumentError
from tickwatch.runtime import celery_names
from tickwatch.tasks.options import TaskOptions


def test_celerys_names_are_answered_with_what_to_write_instead(app):
    task = app.task(name="report")(lambda: None)
    with pytest.raises(ConfigurationError, match=r"no option 'time_limit'\. Use timeout\.$"):
        app.task(name="other", time_limit=30)(lambda: None)
    with pytest.raises(InvalidArgumentError, match=r"no job option 'countdown'\. Use delay\.$"):
        task.using(countdown=5)
    with pytest.raises(AttributeError, match=r"no 'delay'\. Use enqueue\(\)\.$"):
        task.delay()
    assert not hasattr(task, "anything_else")
    assert not celery_names.TASK_OPTIONS.keys() & TaskOptions.__optional_keys__
