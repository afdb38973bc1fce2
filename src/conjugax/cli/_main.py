"""What surrounds every command: the compilation cache, and the wording of notes and errors."""

import atexit
import gc
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import typer

from conjugax.cli._app import app
from conjugax.cli._models.wording import FLAGS
from conjugax.cli._terminal import tell
from conjugax.errors import ConjugaxError, ConjugaxWarning
from conjugax.runtime.messages import calling


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs one command and exits: with status 0, or with 2 and one message on a user's mistake."""
    _cache_compilations()
    if arguments is None:
        _configure_process()
    with warnings.catch_warnings(), calling(FLAGS):
        _show_warnings_as_notes()
        try:
            typer.main.get_command(app).main(arguments, prog_name="conjugax")
        except ConjugaxError as error:
            tell(f"Error: {error}")
            raise SystemExit(2) from None
        except SystemExit as stop:
            if stop.code == 130 and arguments is None:
                # JAX may still be compiling in a thread, which crashes Python's ordinary shutdown.
                sys.stdout.flush()
                os._exit(130)
            raise


def _configure_process() -> None:
    """Settings for a process that runs nothing but this command."""
    # So that a scheduler's kill removes unfinished results, as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Importing and tracing make a million objects that stay, and each full search for garbage visits them all.
    gc.set_threshold(*gc.get_threshold()[:2], 200)
    atexit.register(gc.freeze)
    os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")


def _cache_compilations() -> None:
    """Lets later runs reuse compiled programs. JAX reads these variables when a command imports it."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "conjugax"
    # JAX would warn at every compilation about a cache that it cannot write.
    if os.access(next(path for path in (folder, *folder.parents) if path.exists()), os.W_OK):
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


def _show_warnings_as_notes() -> None:
    show_other = warnings.showwarning
    shown: set[str] = set()

    def show(message: Warning | str, category: type[Warning], *where: Any) -> None:
        if not issubclass(category, ConjugaxWarning):
            show_other(message, category, *where)
        elif str(message) not in shown:
            shown.add(str(message))
            tell(f"Note: {message}")

    warnings.simplefilter("always", ConjugaxWarning)
    warnings.showwarning = show  # type: ignore[assignment]
