"""Notes and progress, on standard error. Results go to standard output through `typer.echo`."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

Advance = Callable[[str, int, int], None]

_SECONDS_BETWEEN_LINES = 5


def tell(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextlib.contextmanager
def progress() -> Iterator[Advance]:
    """Yields `advance(stage, done, total)`, which shows each stage's progress and the time it has left.

    A terminal gets a bar for each stage, and a log file a line now and then. For a callback that takes only
    `(done, total)`, pass `functools.partial(advance, "Fitting")`.
    """
    if not sys.stderr.isatty():
        yield _Lines()
        return

    from rich import progress as bars
    from rich.console import Console

    tasks: dict[str, bars.TaskID] = {}
    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeRemainingColumn(compact=True, elapsed_when_finished=True),
        console=Console(stderr=True),
        redirect_stdout=False,
    ) as display:

        def advance(stage: str, done: int, total: int) -> None:
            if stage not in tasks:
                tasks[stage] = display.add_task(stage, total=total)
            display.update(tasks[stage], completed=done, total=total)

        yield advance


class _Lines:
    """Progress as plain lines: one when a stage starts, then one every few seconds."""

    def __init__(self) -> None:
        self._history: dict[str, list[tuple[float, int]]] = {}
        self._last_line = 0.0

    def __call__(self, stage: str, done: int, total: int) -> None:
        now = time.monotonic()
        if stage not in self._history:
            self._last_line = now
            tell(f"{stage}...")
        history = self._history.setdefault(stage, [])
        history.append((now, done))
        # The pace is that of the later half, as the first steps include compilation.
        then, done_then = history[len(history) // 2]
        if now - self._last_line >= _SECONDS_BETWEEN_LINES and done_then < done < total:
            self._last_line = now
            left = (now - then) * (total - done) / (done - done_then)
            tell(f"{stage}: {done / total:.0%}, about {left:.0f} s left")
