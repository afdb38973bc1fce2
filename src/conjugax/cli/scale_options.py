"""The options with which a command bounds its memory and joins a job on several hosts."""

import contextlib
import os
import sys
import traceback
from collections.abc import Iterator
from typing import Annotated

import typer

from conjugax.cli.interrupts import INTERRUPTED
from conjugax.cli.terminal import tell
from conjugax.errors import ConjugaxError
from conjugax.runtime.memory import budget


def _checked(size: str | None) -> str | None:
    budget(size)
    return size


Memory = Annotated[
    str | None,
    typer.Option(
        metavar="SIZE",
        callback=_checked,
        help="For data and work on them, such as 500M or 4G.  [default: 1G]",
    ),
]
Coordinator = Annotated[
    str | None,
    typer.Option(metavar="HOST:PORT", help="To run on several hosts without srun: where process 0 listens."),
]
NumProcesses = Annotated[int | None, typer.Option(min=1, metavar="N", help="How many processes there are.")]
ProcessId = Annotated[int | None, typer.Option(min=0, metavar="I", help="Which one this is, from 0.")]


@contextlib.contextmanager
def job(coordinator: str | None, num_processes: int | None, process_id: int | None) -> Iterator[bool]:
    """The body of a command that may be one of several processes. Enter it before anything is computed.

    It yields whether this is the first process, which prints the results.
    A process that fails leaves at once, and so ends the others. JAX's own way out would wait for them.
    """
    from conjugax.runtime import hosts

    if found := hosts.find_job(coordinator, num_processes, process_id):
        tell(
            f"Waiting for all {found['num_processes']} processes of the job. To run alone, add --num-processes 1."
        )
        hosts.join(found)
    if hosts.count() == 1:
        yield True
        return
    try:
        yield hosts.is_first()
        hosts.barrier()
    except ConjugaxError as error:
        _leave(f"Error: {error}", 2)
    except KeyboardInterrupt:
        _leave(f"Process {hosts.index()} was interrupted.", INTERRUPTED)
    except Exception:
        _leave(traceback.format_exc(), 1)


def _leave(message: str, status: int) -> None:
    tell(message)
    sys.stdout.flush()
    os._exit(status)
