"""What surrounds every command: the settings of its process, and how its notes and errors are shown."""

import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from conjugax.cli.compilation_cache import kept_on_disk, mend
from conjugax.cli.process import interruptible
from conjugax.cli.terminal import tell
from conjugax.errors import ConjugaxError, ConjugaxWarning
from conjugax.runtime.messages import calling


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs one command and exits: with status 0, or 2 after a user's mistake, or 130 if interrupted.

    Args:
        arguments: the words after `conjugax`. Without them the process's own are read, and it is set up
            to run nothing else.
    """
    if arguments is not None:
        _run(arguments)
        return
    with interruptible(), kept_on_disk():
        _configure_process()
        _run(None)


def _run(arguments: Sequence[str] | None) -> None:
    # These take a tenth of a second to import, in which Ctrl-C should already be heeded.
    import typer

    from conjugax.cli.app import FLAGS, app

    with warnings.catch_warnings(), calling(FLAGS):
        _show_warnings_as_notes()
        try:
            # The commands expand globs themselves. On Windows, Typer would expand even quoted ones.
            typer.main.get_command(app).main(arguments, prog_name="conjugax", windows_expand_args=False)
        except ConjugaxError as error:
            tell(f"Error: {error}")
            raise SystemExit(2) from None


def _configure_process() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Redirected output would otherwise take the system's code page, which cannot hold every name.
            encoding = stream.encoding if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
    # Importing and tracing make a million objects that stay, and each full search for garbage visits them all.
    gc.set_threshold(*gc.get_threshold()[:2], 200)
    # glibc hands large blocks back to the system at once, so NumPy's temporaries fault their pages in afresh each
    # time. Once it has freed a block of this size, it keeps smaller ones for reuse (see M_MMAP_THRESHOLD in mallopt).
    bytes(30 * 2**20)
    atexit.register(gc.freeze)
    os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
    # HDF5 opens nothing on a drive that refuses its locks.
    os.environ.setdefault("HDF5_USE_FILE_LOCKING", "FALSE")


def _show_warnings_as_notes() -> None:
    show_other = warnings.showwarning
    shown: set[str] = set()

    def show(message: Warning | str, category: type[Warning], *where: Any) -> None:
        ours = issubclass(category, ConjugaxWarning)
        note = str(message) if ours else mend(str(message))
        if note is None:
            show_other(message, category, *where)
        elif note not in shown:
            shown.add(note)
            tell(f"Note: {note}")

    warnings.simplefilter("always", ConjugaxWarning)
    warnings.showwarning = show  # type: ignore[assignment]
