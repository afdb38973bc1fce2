"""Readers and writers of users' files."""

from conjugax.io.midi import read_midi, write_midi
from conjugax.io.poses.read import read_poses
from conjugax.io.poses.recording import Recording
from conjugax.io.sequences.read import read_sequences
from conjugax.io.sequences.sequence import Sequence
from conjugax.io.timeline import Timeline
from conjugax.io.video.crops import Crops, read_crops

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
