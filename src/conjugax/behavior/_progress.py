"""How the pipeline reports its progress."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]  # Of a stage's name, the work done and the total.
Report = Callable[[int, int], None]  # The same, within one stage.


def no_progress(stage: str, done: int, total: int) -> None:
    pass
