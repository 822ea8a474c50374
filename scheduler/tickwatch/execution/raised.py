"""Decide what an exception from a handler means. Only its class counts, and never what the class is called."""

from collections.abc import Iterator

from tickwatch.execution.describe import describe_error
from tickwatch.execution.results import Raised, Snoozed
from tickwatch.execution.steering import Fail, JudgedByCause, Retry, Snooze
from tickwatch.models import Options
from tickwatch.runtime.checks import import_name


def ending_of(error: BaseException, options: Options, reported: bool = False) -> Raised | Snoozed:
    """A group, as a `TaskGroup` raises, is judged by its members: the most severe decides, and the longest wait."""
    members = list(_members(error))
    failures = [each for each in members if not isinstance(each, Snooze)]
    if not failures:
        return Snoozed(max(each.after for each in members if isinstance(each, Snooze)))
    final = any(_is_final(each, error, options) for each in failures)
    waits = [each.after for each in failures if isinstance(each, Retry) and each.after is not None]
    requested = all(isinstance(each, Retry) for each in failures)
    return Raised(describe_error(error), final, max(waits, default=None), requested, reported)


def _members(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for each in error.exceptions:
            yield from _members(each)
    elif isinstance(error, JudgedByCause) and error.__cause__:
        yield from _members(error.__cause__)
    else:
        yield error


def _is_final(error: BaseException, group: BaseException, options: Options) -> bool:
    if isinstance(error, Retry | Fail):
        return isinstance(error, Fail)
    classes = {import_name(kind) for kind in (*type(error).__mro__, *type(group).__mro__[:1])}
    wanted = options.retry_on is None or not classes.isdisjoint(options.retry_on)
    return not wanted or not classes.isdisjoint(options.no_retry_on)
