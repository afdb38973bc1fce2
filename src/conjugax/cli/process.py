"""The life of a command's process: joining a job on several hosts, and ending on Ctrl-C or a scheduler's SIGTERM.

Python raises `KeyboardInterrupt` in whatever code is running. In a finaliser, or in the callback that XLA gives the
garbage collector, the exception is printed and dropped. In the import of a compiled module it becomes another error.
So the interrupt is remembered here, and raised again until the command unwinds.
"""

import _thread
import contextlib
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import NamedTuple, NoReturn

from conjugax.cli.terminal import tell
from conjugax.errors import ConjugaxError

_INTERRUPTED = 130  # the status that shells give to Ctrl-C

_REPEAT_SECONDS = 0.05
_SAME_PRESS_SECONDS = 1  # a wrapper such as `timeout` passes on a signal that the process also gets directly


class Process(NamedTuple):
    """This process's place in its job. The first one prints the results."""

    is_first: bool
    is_alone: bool


@contextlib.contextmanager
def job(coordinator: str | None, num_processes: int | None, process_id: int | None) -> Iterator[Process]:
    """The body of a command that may be one of several processes. Enter it before anything is computed.

    A process that fails leaves at once, and so ends the others. JAX's own way out would wait for them.
    """
    from conjugax.runtime import hosts

    if found := hosts.find_job(coordinator, num_processes, process_id):
        count = found["num_processes"]
        tell(f"Waiting for all {count} processes of the job. To run alone, add --num-processes 1.")
        hosts.join(found)
    if hosts.count() == 1:
        yield Process(is_first=True, is_alone=True)
        return
    try:
        yield Process(hosts.is_first(), is_alone=False)
        hosts.barrier()
    except ConjugaxError as error:
        tell(f"Error: {error}")
        _leave(2)
    except KeyboardInterrupt:
        tell(f"Process {hosts.index()} was interrupted.")
        _leave(_INTERRUPTED)
    except Exception:
        tell(traceback.format_exc())
        _leave(1)


def use_one_blas_thread() -> None:
    """For a command whose matrices are all thin. It must come before NumPy's import, and does nothing after it.

    OpenBLAS's other threads would gain nothing, and spin on the cores that the recordings are prepared on.
    """
    if "numpy" not in sys.modules:
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """The whole life of a process that runs one command.

    An interrupt unwinds the block, so that unfinished files are removed, and then ends the process with status 130.
    """
    interrupt = _Interrupt()
    signals = [signal.SIGTERM]
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:  # as a shell leaves it for a background job
        signals.append(signal.SIGINT)
    try:
        try:
            sys.unraisablehook = interrupt.report_dropped
            for number in signals:
                signal.signal(number, interrupt.handle)
            yield
        finally:
            interrupt.command_ended = True
    finally:
        if interrupt.first_seen is not None:
            _leave(_INTERRUPTED)
        # Nothing is left to tidy, and an exception in Python's own shutdown would only be printed.
        for number in signals:
            signal.signal(number, signal.SIG_DFL)


class _Interrupt:
    def __init__(self) -> None:
        self.first_seen: float | None = None
        self.command_ended = False

    def handle(self, number: int, frame: FrameType | None) -> None:
        if self.first_seen is None:
            self.first_seen = time.monotonic()
            threading.Thread(target=_repeat_signal, daemon=True).start()
        elif number == signal.SIGINT and time.monotonic() - self.first_seen > _SAME_PRESS_SECONDS:
            _leave(_INTERRUPTED)  # a second Ctrl-C does not wait for the tidying
        if self.command_ended:
            _leave(_INTERRUPTED)
        if not _is_unwinding():
            raise KeyboardInterrupt

    def report_dropped(self, dropped: "sys.UnraisableHookArgs") -> None:
        if self.first_seen is None:
            sys.__unraisablehook__(dropped)


def _repeat_signal() -> None:
    while True:
        time.sleep(_REPEAT_SECONDS)
        _thread.interrupt_main(signal.SIGTERM)


def _is_unwinding() -> bool:
    """Whether the running code is tidying up after an interrupt, which another would cut short."""
    error = sys.exception()
    while error is not None and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None


def _leave(status: int) -> NoReturn:
    """Skips Python's shutdown, which crashes while XLA is still compiling in a thread."""
    try:
        sys.stdout.flush()
    finally:
        os._exit(status)
