"""Data files, as sequences that any model can be fitted to."""
