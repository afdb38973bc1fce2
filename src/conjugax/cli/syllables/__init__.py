"""The commands that take recordings to syllables, and on to comparisons."""
