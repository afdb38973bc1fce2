"""Readers and writers of users' files."""

from conjugax.io._crops import Crops, read_crops
from conjugax.io._data import read_sequences
from conjugax.io._files import find_files
from conjugax.io._midi import read_midi, write_midi
from conjugax.io._poses import read_poses
from conjugax.io._recording import Recording
from conjugax.io._sequence import Sequence
from conjugax.io._write import write_arrays, write_table

__all__ = [
    "Crops",
    "Recording",
    "Sequence",
    "find_files",
    "read_crops",
    "read_midi",
    "read_poses",
    "read_sequences",
    "write_arrays",
    "write_midi",
    "write_table",
]
