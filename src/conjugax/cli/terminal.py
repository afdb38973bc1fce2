"""What a command prints: results on standard output, and notes and progress on standard error."""

import contextlib
import sys
import textwrap
import time
from collections.abc import Iterator, Mapping

from conjugax.runtime.progress import Progress, no_progress

_SECONDS_BETWEEN_LINES = 5
_TEXT_WIDTH = 86


def show(lines: Mapping[str, object]) -> None:
    """Prints texts in a column, beside their headings. Only strings are wrapped, so a path stays whole."""
    indent = max(map(len, lines), default=0) + 2
    for heading, text in lines.items():
        parts = [str(text)]
        if isinstance(text, str):
            parts = textwrap.wrap(text, _TEXT_WIDTH, break_long_words=False, break_on_hyphens=False)
        print(heading.ljust(indent) + ("\n" + " " * indent).join(parts), flush=True)


def tell(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@contextlib.contextmanager
def progress(quiet: bool = False) -> Iterator[Progress]:
    """Yields `advance(stage, done, total)`, which shows each stage's progress and the time it has left.

    A terminal gets a bar for each stage, and a log file a line now and then. For a callback that takes only
    `(done, total)`, pass `functools.partial(advance, "Fitting")`.
    """
    if quiet:
        yield no_progress
        return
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
