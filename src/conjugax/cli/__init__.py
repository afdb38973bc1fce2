"""The command line: each command parses its flags, calls the library and prints.

Commands import JAX and the file libraries inside their function, so that `--help` answers at once.
"""

from conjugax.cli.main import main

__all__ = ["main"]
