"""Fitting each subject's own values of the global blocks, around shared ones."""
