"""Pose files: one reader for each tracker's format, and the rules that they share."""
