"""Labelling an animal while it is being filmed. See docs/reference/live.md."""
