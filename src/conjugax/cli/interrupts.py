"""Ending a command on Ctrl-C or a scheduler's SIGTERM, wherever the signal lands.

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
from collections.abc import Iterator
from types import FrameType

INTERRUPTED = 130  # the status that shells give to Ctrl-C

_REPEAT_SECONDS = 0.05
_SAME_PRESS_SECONDS = 1  # a wrapper such as `timeout` passes on a signal that the process also gets directly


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
            _leave()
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
            _leave()  # a second Ctrl-C does not wait for the tidying
        if self.command_ended:
            _leave()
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


def _leave() -> None:
    """Skips Python's shutdown, which crashes while XLA is still compiling in a thread."""
    try:
        sys.stdout.flush()
    finally:
        os._exit(INTERRUPTED)
