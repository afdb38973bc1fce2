"""The commands that fit a model to any sequences, and that query it."""
