"""Readers and writers of users' files."""

from conjugax.io._poses import find_files, read_poses
from conjugax.io._recording import Recording

__all__ = ["Recording", "find_files", "read_poses"]
