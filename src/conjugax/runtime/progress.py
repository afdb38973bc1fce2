"""How long work reports its progress."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]  # of a stage's name, the work done in it, and its total


def no_progress(stage: str, done: int, total: int) -> None:
    """Reports to nobody."""


def as_part(progress: Progress, index: int, count: int) -> Progress:
    """The progress of a task that is number `index`, from 0, of `count` equally long ones."""
    return lambda stage, done, total: progress(stage, index * total + done, count * total)


def as_stage(progress: Progress, name: str) -> Progress:
    """The progress of a task whose own stages all go by this name."""
    return lambda stage, done, total: progress(name, done, total)


def from_counter(counter: Callable[[int, int], None] | None) -> Progress:
    """The progress that calls a user's function of the work done and the total, as `fit` takes one."""
    return no_progress if counter is None else lambda stage, done, total: counter(done, total)
