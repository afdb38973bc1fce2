"""Exact inference on a sequence that is too long to hold, a piece at a time."""
