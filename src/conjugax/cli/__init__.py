"""The command line: one short file per command, which parses, calls the library and prints.

Commands import JAX and the file libraries inside their function, so that `--help` answers at once.
"""

from conjugax.cli.main import main

__all__ = ["main"]
