"""Readers and writers of users' files."""

from conjugax.io._data import read_sequences
from conjugax.io._files import find_files
from conjugax.io._poses import read_poses
from conjugax.io._recording import Recording
from conjugax.io._sequence import Sequence
from conjugax.io._write import write_arrays, write_table

__all__ = [
    "Recording",
    "Sequence",
    "find_files",
    "read_poses",
    "read_sequences",
    "write_arrays",
    "write_table",
]
