"""Readers and writers of users' files."""

from conjugax.io._crops import Crops, read_crops
from conjugax.io._midi import read_midi, write_midi
from conjugax.io._poses.read import read_poses
from conjugax.io._recording import Recording
from conjugax.io._sequence import Sequence
from conjugax.io._sequences.read import read_sequences
from conjugax.io.timeline import Timeline

__all__ = [
    "Crops",
    "Recording",
    "Sequence",
    "Timeline",
    "read_crops",
    "read_midi",
    "read_poses",
    "read_sequences",
    "write_midi",
]
