"""Dividing the work on a study's recordings among the processes of a job."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from conjugax import errors
from conjugax.behavior._progress import Report
from conjugax.runtime import hosts
from conjugax.runtime.messages import note

Item = TypeVar("Item")
Result = TypeVar("Result")


def own_share(
    function: Callable[[Item], Result], items: Sequence[Item], report: Report | None
) -> list[Result]:
    """`function` of this process's items. Collective."""
    share, results = hosts.share(items), list[Result]()
    with together():
        for item in share:
            if report:
                report(len(results), len(share))
            results.append(function(item))
    if report:
        report(1, 1)
    return results


def shared_out(
    function: Callable[[Item], Any], items: Sequence[Item], report: Report | None = None
) -> list[Any]:
    """`function` of every item, in every process. The results must be JSON or arrays."""
    return [result for share in hosts.gather(own_share(function, items, report)) for result in share]


@contextlib.contextmanager
def together() -> Iterator[None]:
    """A block that each process runs alone. When all are done, each gives the warnings of all, and any error."""
    if hosts.count() == 1:
        yield
        return
    failure = None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", errors.ConjugaxWarning)
        try:
            yield
        except errors.ConjugaxError as error:
            failure = next(each for each in type(error).__mro__ if each.__module__ == errors.__name__), error
    texts = [
        (str(each.message), each.category.__name__)
        for each in caught
        if issubclass(each.category, errors.ConjugaxWarning)
    ]
    outcomes = hosts.gather([texts, failure and [failure[0].__name__, str(failure[1])]])
    for text, name in dict.fromkeys(tuple(each) for own, _ in outcomes for each in own):
        note(text, getattr(errors, name))
    for name, message in (failed for _, failed in outcomes if failed):
        raise getattr(errors, name)(message)
